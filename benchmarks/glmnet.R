# Fits R's glmnet to the binary files in a folder, writes the coefficients there, and prints the seconds that it took.
# Usage: Rscript glmnet.R FOLDER COLUMNS FAMILY THRESHOLD L1_RATIO
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
setwd(arguments[1])
columns <- as.integer(arguments[2])
family <- arguments[3]
glmnet.control(fdev = 0, devmax = 1) # By default a path ends early, once the deviance levels off.

read <- function(name, what = "double") readBin(name, what, file.size(name))
y <- read("y")
if (family %in% c("binomial", "multinomial")) y <- factor(y)
tweedie <- list(
  name = "mu^1.5", varfun = function(mu) mu^1.5, validmu = function(mu) all(mu > 0),
  dev.resids = function(y, mu, wt) 4 * wt * (sqrt(y) - sqrt(mu))^2 / sqrt(mu),
  initialize = expression(mustart <- y + 0.1 * (y == 0))
)
family <- switch(family, gamma = Gamma(link = "log"), tweedie = quasi(link = "log", variance = tweedie), family)
lambda <- read("lambda")
fold <- if (file.exists("fold")) read("fold", "integer")
X <- if (file.exists("indices")) {
  sparseMatrix(
    i = read("indices", "integer"), p = read("indptr", "integer"), x = read("x"),
    dims = c(length(y), columns), index1 = FALSE
  )
} else {
  matrix(read("x"), length(y), columns)
}

run <- function(method, ...) {
  method(
    X, y,
    family = family, alpha = as.numeric(arguments[5]), lambda = lambda, standardize = FALSE,
    thresh = as.numeric(arguments[4]), maxit = 1e7, ...
  )
}
fit <- NULL
timed <- function() {
  start <- Sys.time()
  fit <<- if (is.null(fold)) run(glmnet) else run(cv.glmnet, foldid = fold)
  as.numeric(Sys.time() - start, units = "secs")
}
seconds <- timed()
if (seconds < 3) seconds <- min(seconds, timed(), timed())

by_class <- if (is.null(fold)) coef(fit) else coef(fit, s = "lambda.min")
if (!is.list(by_class)) by_class <- list(by_class)
writeBin(unlist(lapply(by_class, function(path) as.vector(as.matrix(path)))), "coef")
cat(seconds)
