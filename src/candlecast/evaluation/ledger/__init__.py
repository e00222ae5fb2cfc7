"""The ledger: recording of live forecasts and their later scoring as a forward test."""
