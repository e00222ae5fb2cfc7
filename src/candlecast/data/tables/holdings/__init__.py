"""Reader of holdings, from a short table or a broker's export."""

from candlecast.data.tables.holdings.reading import read_holdings

__all__ = ["read_holdings"]
