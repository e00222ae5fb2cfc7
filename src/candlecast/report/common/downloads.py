"""CSV text for the download buttons of a page."""

import pandas as pd

from candlecast.data.writing import FORMULA_PATTERN


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV with seven significant digits. Names that a spreadsheet would evaluate are escaped."""
    texts = {name: table[name].astype(str) for name in ("model", "symbol", "event") if name in table}
    escaped = {name: text.str.replace(f"^({FORMULA_PATTERN})", r"'\1", regex=True) for name, text in texts.items()}
    return table.assign(**escaped).to_csv(index=False, float_format="%.7g", lineterminator="\n")
