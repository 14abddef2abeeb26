# Fit one reference case with ordinal, lme4 or msm. Print as JSON its OFV and its time, including standard errors.
# Usage: Rscript peers.R REFERENCE CASE
arguments <- commandArgs(TRUE)
case_directory <- file.path(arguments[1], "reference/r")
case <- jsonlite::fromJSON(file.path(case_directory, "cases.json"))[[arguments[2]]]
spec <- case$spec
records <- read.csv(file.path(case_directory, case$data))
suppressMessages(library(sub(" .*", "", case$peer), character.only = TRUE))
covariates <- unlist(spec$covariates)
nominal <- unlist(spec$nominal)

# Return the OFV of a cumulative logit model. A DTMM has the previous score as a predictor.
fit_cumulative_logit <- function() {
  if (spec$family == "dtmm") {
    is_first <- !duplicated(records$id)
    records$prev <- factor(ifelse(is_first, records$y, c(0, head(records$y, -1))))
    if (spec$first_observation == "conditioned") records <- records[!is_first, ]
    if (spec$previous == "shift") covariates <- c(covariates, "prev") else nominal <- "prev"
  }
  records$id <- factor(records$id)
  records$y <- factor(records$y, ordered = TRUE)
  random_term <- switch(spec$random, none = NULL, intercept = "(1 | id)", "(1 + sqrtweek | id)")
  fixed_formula <- reformulate(covariates, "y")
  mixed_formula <- reformulate(c(covariates, random_term), "y")
  nominal_arguments <- if (length(nominal)) list(nominal = reformulate(nominal))
  fit <- if (startsWith(case$peer, "lme4")) {
    glmer(mixed_formula, records, binomial, nAGQ = spec$nodes)
  } else if (is.null(random_term)) {
    do.call(clm, c(list(fixed_formula, data = records), nominal_arguments))
  } else if (length(nominal)) {
    clmm2_arguments <- list(fixed_formula, random = quote(id), data = records, Hess = TRUE, nAGQ = spec$nodes)
    do.call(clmm2, c(clmm2_arguments, nominal_arguments))
  } else {
    clmm(mixed_formula, data = records, nAGQ = spec$nodes)
  }
  try(vcov(fit))  # clmm's Hessian is not always positive definite
  -2 * as.numeric(logLik(fit))
}

# Return the OFV of a multi-state model. msm numbers the states from 1, and 99 codes a censored state.
fit_multistate <- function() {
  state_count <- spec$max_score + 1
  initial_rates <- matrix(0, state_count, state_count)
  transitions <- do.call(rbind, lapply(strsplit(spec$moves, "_"), as.integer)) + 1
  initial_rates[transitions] <- 0.1
  records$state <- ifelse(records$y == 99, 99, records$y + 1)
  optional_arguments <- list(
    covariates = if (length(covariates)) reformulate(covariates),
    deathexact = if (length(spec$exact_death)) spec$exact_death + 1,
    censor = if (length(spec$censored_99)) 99,
    censor.states = if (length(spec$censored_99)) spec$censored_99 + 1
  )
  common_arguments <- list(
    state ~ time, subject = quote(id), data = records, qmatrix = initial_rates,
    gen.inits = !length(spec$censored_99), center = FALSE,
    control = list(fnscale = nrow(records), maxit = 10000, reltol = 1e-12)
  )
  do.call(msm, c(common_arguments, Filter(Negate(is.null), optional_arguments)))$minus2loglik
}

fit_case <- if (spec$family == "ctmm") fit_multistate else fit_cumulative_logit
seconds <- system.time(ofv <- fit_case())[["elapsed"]]
cat(sprintf('{"ofv": %.6f, "seconds": %.3f}\n', ofv, seconds))
