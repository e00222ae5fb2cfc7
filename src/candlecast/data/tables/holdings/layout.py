"""The columns of a table of holdings, as brokers and fund houses head them."""

from candlecast.data.parsing.numbers import is_number
from candlecast.data.tables.columns import CURRENCY, SIDE, TICKER_HEADINGS, Column, Layout, has_letter, is_symbol
from candlecast.data.tables.symbols import is_isin

_NOT_CURRENT = (
    "cost book paid purchase buy acquisition original average avg open opening prior previous prev change chg gain "
    "loss profit pl pnl return unrealized unrealised day daily today target einstand kauf achat revient variation"
)

LAYOUT = Layout(
    "holdings",
    {
        "symbol": Column(TICKER_HEADINGS, "etf fund index benchmark underlying"),
        "identifier": Column(
            "*isin,cusip,*cusip,sedol,wkn,identifier,security identifier,security id,valor,*wkn",
            "etf fund underlying type",
            identifies=is_isin,
        ),
        "side": SIDE,
        "exposure": Column("notional value,notional,notional amount,notional exposure", accepts=is_number),
        "local_value": Column("*local value,*value local,local market value,lokale waarde,valor local,valeur locale"),
        "value": Column(
            "position value in base,*value base,*base value,*base market value,market value,current value,"
            "position value,mark value,"
            "mkt value,mkt val,market val,cur val,present value,total value,holding value,holdings value,value,values,"
            "valuation,*market value,*current value,kurswert,marktwert,aktueller wert,wert,gesamtwert,bewertung,"
            "valorisation,valeur,montant,évaluation,waarde,marktwaarde,valor,valor de mercado,valore,controvalore,"
            "valore di mercato,marknadsvärde,värde,verdi,markedsverdi,markedsværdi,wartość,市值,評価額,時価評価額,"
            "*mkt value,*position value,net liq,exposure,equity,balance",
            f"{_NOT_CURRENT} pct weight par face",
            accepts=is_number,
            prefers_currency=True,
        ),
        "quantity": Column(
            "quantity,qty,quantities,shares,units,position,pos,holding,holdings,number of shares,no of shares,"
            "*quantity,*qty,*shares,*units,share count,stück,stücke,stückzahl,*stück,*stk,anzahl,bestand,menge,"
            "*nominale,nominal,quantité,qté,nombre,aantal,cantidad,títulos,quantità,quantidade,antal,antall,volym,"
            "ilość,数量,保有数量,保有株数,持仓数量,par value,par,face value,contracts",
            f"{_NOT_CURRENT} pct outstanding price pledged",
            accepts=is_number,
        ),
        "amount": Column("amount", accepts=is_number),
        "weight": Column(
            "weight,weights,weighting,allocation,percent,percentage,*weight,*weighting,*allocation,*of net assets,"
            "*of portfolio,pct portfolio,portfolio pct,*of account,*of acct,*of nav,*of fund,*of funds,*of assets,"
            "*of total,pct net assets,holding percent,*of market value,market value pct,value pct,pct,gewichtung,"
            "gewicht,anteil,poids,pondération,weging,peso",
            "change chg benchmark index active",
            accepts=is_number,
        ),
        "price": Column(
            "price,last price,current price,market price,mark price,share price,unit price,close price,closing price,"
            "last,mark,close,closing,ltp,nav,kurs,akt kurs,aktueller kurs,bewertungskurs,schlusskurs,cours,"
            "dernier cours,clôture,slotkoers,koers,precio,prezzo,*price",
            f"{_NOT_CURRENT} pct strike",
            accepts=is_number,
        ),
        "name": Column(
            "name,security name,security description,description,investment name,holding name,instrument,"
            "financial instrument,security,stock,company,company name,product,holding,holdings,investment,asset,coin,"
            "position,positions,bezeichnung,wertpapiername,wertpapier,wertpapierbezeichnung,produkt,produit,libellé,"
            "nom,valeur,naam,nombre,producto,prodotto,titolo,namn,navn,銘柄,銘柄名,名称,*name,*description,fund,contract,"
            "*investments,*fund",
            "account portfolio plan ticker",
            accepts=has_letter,
        ),
        "local_currency": Column(
            "market currency,local currency,local ccy,trading currency,trade currency,price currency,"
            "instrument currency,quote currency,security currency,marktwährung,handelswährung,devise de marché"
        ),
        "account_currency": Column("base currency,base ccy,account currency,reporting currency,portfolio currency"),
        "currency": CURRENCY,
        "type": Column(
            "asset class,asset category,asset type,security type,sec type,instrument type,product type,investment type,"
            "holding type,class of shares,kind,anlageklasse,gattung,wertpapierart,classe d'actif,type,typ,class"
        ),
        "multiplier": Column("multiplier,mult,contract size", accepts=is_number),
        "strike": Column("strike,strike price", accepts=is_number),
        "expiry": Column("expiry,expiration,exp,expiry date,expiration date,maturity,maturity date,fälligkeit"),
        "detail": Column("level of detail", identifies=lambda cell: cell.lower() in ("summary", "lot")),
        "account": Column("account number,account id,client account id,account,account name,portfolio,depot,compte"),
        "acquired": Column("*acquired,*acquisition date,purchase date,open date,buy date,trade date,kaufdatum"),
        "date": Column("as of,*as of,report date,snapshot date,snapshot,valuation date,position date,cob date,date"),
        "transaction": Column(
            "transaction type,transaction,trans code,activity,activity type,activity date,action,run date,proceeds,"
            "settle date,settlement date,order type,order id,trade id,exec time,net amount,gross amount,"
            "*commissions"
        ),
    },
    required=[("symbol", "identifier", "name"), ("weight", "value", "quantity", "local_value", "amount")],
    positional=[{"symbol": is_symbol, "weight": is_number}],
)
