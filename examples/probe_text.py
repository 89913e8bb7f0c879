"""Probes the layers of MiniLM on text. It needs `pip install transformers`, and downloads the model.

The task is to tell from a docstring which package of Python's standard library it comes from. The batches are the
tokenizer's own dicts, and the mean over the tokens leaves the padding out.
"""

import ast
import random
import sys
import sysconfig
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

from torchlin import LinearProbe

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ("asyncio", "email", "importlib", "logging", "unittest")


def docstrings(per_package: int = 150) -> list[tuple[str, int]]:
    """Distinct docstrings with the number of their package, shuffled."""
    generator, rows = random.Random(0), []
    for label, package in enumerate(PACKAGES):
        files = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
        nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
        texts = sorted(
            {text for node in nodes if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node))}
        )
        rows += [(text, label) for text in generator.sample(texts, min(per_package, len(texts)))]
    return generator.sample(rows, len(rows))


def loader(rows: list[tuple[str, int]], tokenizer: Any, batch_size: int = 32) -> DataLoader:
    def collate(batch: list[tuple[str, int]]) -> dict[str, torch.Tensor]:
        texts, labels = zip(*batch, strict=True)
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=48, return_tensors="pt")
        return {**tokens, "labels": torch.tensor(labels)}

    return DataLoader(rows, batch_size=batch_size, collate_fn=collate)


def main(output: str = "probe_text.png") -> None:
    tokenizer, rows = AutoTokenizer.from_pretrained(MODEL), docstrings()
    probe = LinearProbe(AutoModel.from_pretrained(MODEL), ["embeddings", "encoder.layer.*"], control=True)
    probe.fit(loader(rows[200:], tokenizer), loader(rows[:200], tokenizer))
    print(probe.results_.to_string(index=False, float_format="{:.3g}".format))
    question = "Parse the headers of a MIME message."
    print(question, "->", PACKAGES[probe.predict(tokenizer([question], return_tensors="pt"))[0]])
    probe.figure().savefig(output, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
