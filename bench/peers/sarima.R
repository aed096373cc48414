# Rscript sarima.R INPUT OUTPUT CORES PERIOD HORIZON [p d q P D Q]. With no orders, auto.arima.
# INPUT has one series a line. OUTPUT gets each log-likelihood and forecast. Prints the seconds.
arguments <- commandArgs(TRUE)
numbers <- as.integer(arguments[-(1:2)])
period <- numbers[2]
horizon <- numbers[3]
orders <- numbers[-(1:3)]
series <- lapply(strsplit(readLines(arguments[1]), ","), as.numeric)
if (!length(orders)) suppressMessages(library(forecast))

work <- function(values) tryCatch(suppressWarnings({
  y <- ts(values, frequency = period)
  if (length(orders)) {
    fit <- arima(y, orders[1:3], orders[4:6])
    c(fit$loglik, predict(fit, horizon)$pred)
  } else {
    fit <- auto.arima(y)
    c(fit$loglik, forecast(fit, horizon)$mean)
  }
}), error = function(e) rep(NaN, horizon + 1))

seconds <- system.time(results <- parallel::mclapply(series, work, mc.cores = numbers[1]))[[3]]
write.table(do.call(rbind, results), arguments[2], row.names = FALSE, col.names = FALSE, na = "nan")
cat(sprintf('{"seconds": %f}\n', seconds))
