# Writes reference.json, with R 4.2 and forecast 8.20: Rscript reference.R > reference.json
suppressMessages(library(forecast))
set.seed(1)
period <- 4
generate <- function(n, slope, amplitude, noise) {
  level <- 50 + cumsum(rnorm(n, slope, 1))
  round(level * (1 + amplitude * rep_len(c(1, -0.5, -1, 0.5), n)) * exp(rnorm(n, 0, noise)), 2)
}
y <- ts(generate(30, 0.8, 0.2, 0.03), frequency = period)
format_list <- function(items) paste0("[", paste(items, collapse = ","), "]")
format_numbers <- function(x) format_list(sprintf("%.13g", x))
format_object <- function(x, separator = ",") {
  paste0("{", paste0('"', names(x), '":', x, collapse = separator), "}")
}

# Each form at given parameters. R lists the seasonal states from the latest to the earliest.
filter_form <- function(error, trend, season) {
  kind <- substr(trend, 1, 1)
  damped <- nchar(trend) == 2
  m <- if (season == "N") 1 else period
  initial <- c(
    50, switch(kind, A = 0.8, M = 1.02),
    rev(switch(season, A = c(10, -5, -10, 5), M = c(1.2, 0.9, 0.8, 1.1)))
  )
  run <- forecast:::pegelsresid.C(y, m, initial, error, kind, season, damped, 0.4, 0.1, 0.2, 0.9, 1)
  result <- c(lik = format_numbers(run$lik), last = format_numbers(run$states[length(y) + 1, ]))
  # These have variances in closed form. R's code misplaces gamma with no trend, and leaves phi
  # out of the prediction with a multiplicative season, so it is no reference for those.
  form <- paste0(error, trend, season)
  if (form %in% c("ANN", "AAN", "AAdN", "AAA", "AAdA", "MNN", "MAN", "MAdN", "MAA", "MAdA", "MNM", "MAM")) {
    compute <- if (error == "A") forecast:::class1 else if (season == "M") forecast:::class3 else forecast:::class2
    moments <- compute(
      8, run$states[length(y) + 1, ], kind, season, damped, m, if (error == "A") 4 else 0.0025,
      c(alpha = 0.4, beta = 0.1, gamma = 0.2, phi = 0.9)
    )
    result <- c(result, mean = format_numbers(moments$mu), variance = format_numbers(moments$var))
  }
  setNames(format_object(result), form)
}
forms <- expand.grid(
  error = c("A", "M"), trend = c("N", "A", "Ad", "M", "Md"), season = c("N", "A", "M"),
  stringsAsFactors = FALSE
)
filtered <- unlist(unname(Map(filter_form, forms$error, forms$trend, forms$season)))

# The AICc of each form at R's optimum, and of R's choice on other series.
fit_form <- function(error, trend, season) {
  model <- paste0(error, substr(trend, 1, 1), season)
  ets(y, model, damped = nchar(trend) == 2, restrict = FALSE)$aicc
}
panel <- lapply(1:24, function(i) generate(16 + 2 * i, i %% 3 / 2, i %% 2 / 8, 0.01 * (1 + i %% 5)))
cat(format_object(c(
  y = format_numbers(y),
  filtered = format_object(filtered, ",\n"),
  aicc = format_numbers(mapply(fit_form, forms$error, forms$trend, forms$season)),
  panel = format_list(sapply(panel, format_numbers)),
  panel_aicc = format_numbers(sapply(panel, function(y) ets(ts(y, frequency = period))$aicc))
), ",\n"), "\n", sep = "")
