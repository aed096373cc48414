# Reads the series that reference.py writes, one a line after its period, and prints JSON.
suppressMessages(library(forecast))
rows <- lapply(strsplit(readLines("stdin"), " "), function(row) {
  row <- suppressWarnings(as.numeric(row))
  ts(row[-1], frequency = row[1])
})
sample <- rows[1:8]
whole <- rows[1:4]
m3 <- rows[-(1:8)]
first <- rows[[1]]

seasonal <- sapply(m3, function(y) if (frequency(y) > 1) nsdiffs(y) else 0)
plain <- mapply(function(y, D) ndiffs(if (D) diff(y, frequency(y)) else y), m3, seasonal)
ends <- function(fit) c(fit$time.series[c(1:3, 50, 105:107), c("trend", "seasonal")])

answers <- list(
  m3_seasonal = paste(seasonal, collapse = ""),
  m3_plain = paste(plain, collapse = ""),
  strength = sapply(sample, forecast:::seas.heuristic),
  ndiffs = sapply(sample, ndiffs),
  box_cox = sapply(sample, BoxCox.lambda),
  box_cox_pairs = sapply(sample, function(y) BoxCox.lambda(c(y))),
  acf = lapply(sample, function(y) c(acf(y, 6, plot = FALSE, na.action = na.pass)$acf)),
  pacf = lapply(whole, function(y) c(pacf(y, 6, plot = FALSE)$acf)),
  ccf = c(ccf(tail(c(rows[[2]]), 107), c(rows[[5]]), 6, plot = FALSE, na.action = na.pass)$acf),
  kpss = sapply(sample, function(y) urca::ur.kpss(y)@teststat),
  phillips_perron = sapply(whole, function(y) unname(PP.test(y)$statistic)),
  interpolate = na.interp(rows[[5]])[is.na(rows[[5]])],
  stl = ends(stl(first, 11)),
  stl_robust = ends(stl(first, 7, s.degree = 1, t.window = 15, robust = TRUE)),
  mstl = c(mstl(msts(c(first), c(12, 5)))[c(1:3, 50, 105:107), 2:4]),
  fourier = c(t(fourier(msts(1:9, c(4, 5.5, 8)), c(2, 1, 3))))
)
json <- function(x) {
  if (is.character(x)) return(dQuote(x, FALSE))
  items <- if (is.list(x)) sapply(x, json) else sprintf("%.11g", x)
  paste0("[", paste(items, collapse = ", "), "]")
}
lines <- sapply(answers, json)
cat("{\n", paste0('"', names(lines), '": ', lines, collapse = ",\n"), "\n}\n", sep = "")
