# Rscript zeros.R TABLE LIMITS OUTPUT
# Fills in a table's zeros or, if it has none, its missing cells with zCompositions' lrEM.
arguments <- commandArgs(trailingOnly = TRUE)
x <- read.csv(arguments[1], header = FALSE)
limits <- scan(arguments[2], quiet = TRUE)
filled <- if (anyNA(x)) {
  zCompositions::lrEM(x, label = NA, imp.missing = TRUE, ini.cov = "multRepl", suppress.print = TRUE)
} else {
  zCompositions::lrEM(x, label = 0, dl = limits, ini.cov = "multRepl", suppress.print = TRUE)
}
write.table(filled, arguments[3], sep = ",", row.names = FALSE, col.names = FALSE)
