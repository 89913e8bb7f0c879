"""Turns jsonargparse's reports, which describe Python types, into one sentence about the config."""

import argparse
import difflib
import re

from torchlin.errors import InputError

TYPES = {"int": "a whole number", "float": "a number", "str": "text", "bool": "true or false", "list": "a list"}
TYPES |= {"dict": "keys with values", "NoneType": "null"}


def explain(error: Exception, parser: argparse.ArgumentParser) -> str:
    if isinstance(error.__cause__, InputError):
        return str(error.__cause__)
    report = str(error)
    if key := _unknown_key(report):
        known = [action.dest for action in parser._actions]
        close = difflib.get_close_matches(key, known, n=1, cutoff=0.8) or [k for k in known if k.endswith(f".{key}")]
        hint = f'Did you mean "{close[0]}"?' if close else f'"{parser.prog} --help" lists them.'
        return f'"{key}" is not a setting. {hint}'
    if report.startswith(("Problems parsing config", "Unexpected config", "'utf-8' codec")):
        detail = " ".join(report.partition(": ")[2].replace('in "<unicode string>",', "at").split())
        return f"The config is not UTF-8 YAML with sections such as model and data: {detail or 'it is empty'}."
    if match := re.match(r'Parser key "([\w.]+)":\s*(.*)', report, re.DOTALL):
        return _bad_value(match[1], match[2], parser.prog)
    return " ".join(report.split())


def _unknown_key(report: str) -> str | None:
    if match := re.match(r"unrecognized arguments: -*([^=\s]+)", report):
        return match[1]
    if match := re.search(r"Group '(.+)' does not accept option '(.+)'", report):
        return f"{match[1]}.{match[2]}"
    if match := re.fullmatch(r"""(?:Parser key "([\w.]+)":.*)?Option '(.+?)' is not accepted.*""", report, re.DOTALL):
        return ".".join(filter(None, match.groups()))
    return None


def _bad_value(key: str, report: str, prog: str) -> str:
    if match := re.search(r"the following arguments are required: (.+)", report):
        return f"{key} needs a value for {match[1]}."
    value = re.findall(r"(?:Given|Got) value: (.*)", report)
    given = f"{key} cannot be {value[-1]}" if value else f"{key} cannot be used as given"
    if "import path" in report.lower() or "class_path" in report:
        reasons = [line.strip(" -") for line in report.splitlines() if re.search("Expected|import|module", line)]
        reason = next((line for line in reasons if "NoneType" not in line and "a path" not in line), "")
        return f"{given}. Check its class_path and init_args. {reason}".strip()
    kinds = [TYPES[name] for name in re.findall(r"Expected a <class '(\w+)'>", report) if name in TYPES]
    return f"{given}. " + (f"Give {' or '.join(dict.fromkeys(kinds))}." if kinds else f'See "{prog} --help".')
