"""Cross-sectional ranking: which symbols will do best. Arrays have the shape (symbol, bar) unless stated otherwise."""
