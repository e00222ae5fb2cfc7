"""Layouts of brokers' and fund houses' exports. Each holds 300 of one share, worth 30,000, and 200 of another."""

from typing import NamedTuple

ISINS = {"XX0000000AA1": "AAA", "XX0000000BB2": "BBB"}


class Export(NamedTuple):
    text: str
    cash: float = 0
    other_count: int = 0
    account_currency: str | None = None


EXPORTS = {
    "summary_and_filter_above": Export(
        """Account Summary
Account,Net Account Value,Total Gain $,Total Gain %,Available For Withdrawal,Cash Purchasing Power
"Main -0001",45000.00,1.00,1.00,5000.00,5000.00

View Summary - All Positions
Filters applied:
Symbol,Security type(s),Sort by,Sort order,
,All,Symbol,Asc,

Symbol,Last Price $,Change $,Change %,Qty #,Price Paid $,Day's Gain $,Total Gain $,Total Gain %,Value $
AAA,100.00,.10,.1,300.0000,80.00,30.0000,6000.0000,25.0,30000.0000
   01/05/2023,100.00,.10,.1,100.0000,80.00,10.0000,2000.0000,25.0,10000.0000
   02/06/2023,100.00,.10,.1,200.0000,80.00,20.0000,4000.0000,25.0,20000.0000
BBB,50.00,-.10,-.2,200.0000,40.00,-20.0000,2000.0000,25.0,10000.0000
AAA Jan 17 '25 $90 Put,1.00,0,0,1.0000,2.00,.0000,-100.0000,-50,100.0000
OAK BANK CD 3.85% 08/24/2026,100,--,--,1000.0000,100.00,0,0,0,1000.0000
CASH,,,,,,,,,5000.00,
TOTAL,,,,,,10.00,7900.00,25.0,46100.00,

Generated at Dec 6 2024 05:00 PM ET
""",
        5000,
        2,
        "USD",
    ),
    "space_before_delimiter": Export(
        """Exported on: 12/06/2024 05:00 PM ET

Selected account(s):Main 00X-00001

"" ,"Value" ,"Day's Value Change" ,"Unrealized Gain/Loss"
"Main" ,"$45,000.00" ,"$0.00 0.00%" ,"+$2.45 +54.75%"
""
"Symbol " ,"Description" ,"Quantity" ,"Price" ,"Day's Value Change $" ,"Value" ,"Unrealized Gain/Loss $ Chg % Chg"
""
"AAA" ,"ALDER CO" ,"300" ,"$100.00" ,"$0.00" ,"$30,000.00" ,"+$6,000.00 +25.00%"
"BBB" ,"BIRCH CO" ,"200" ,"$50.00" ,"$0.00" ,"$10,000.00" ,"+$2,000.00 +25.00%"
"Balances" ,"" ,"" ,"" ,"" ,"" ,""
"Money accounts" ,"BANK DEPOSIT PROGRAM" ,"4,000" ,"$1.00" ,"$0.00" ,"$4,000.00" ,"-- --"
"Cash balance" ,"" ,"" ,"" ,"" ,"$1,000.00" ,""
"Pending activity" ,"" ,"" ,"" ,"" ,"$0.00" ,""
"Total" ,"" ,"" ,"" ,"$0.00" ,"$45,000.00" ,"+$8,000.00"
""",
        5000,
        0,
        "USD",
    ),
    "cash_in_title_and_pence": Export(
        """Share Account, , , ,
Client Number:, 1234567, , ,

Stock value:,"40,000.00", , ,
Total cash:,"5,000.00", , ,
Total value:,"45,000.00", , ,

Code,Stock,Units held,Price (pence),Value (£),Cost (£),Gain/loss (£),Gain/loss (%)
"AAA","Alder plc Ordinary 25p *1","300","10,000.00","30,000.00","24,000.00","6,000.00","25.00"
"BBB","Birch plc Ordinary 5p","200","5,000.00","10,000.00","8,000.00","2,000.00","25.00"
"","Totals","","","40,000.00","32,000.00","8,000.00","25.00"

"*1 Prices are delayed by at least fifteen minutes."
""",
        5000,
        0,
        "GBP",
    ),
    "fund_ticker_column": Export(
        """Fund Ticker,Security Identifier,Holding Ticker,Shares/Par Value,MarketValue,Weight,Name,Class of Shares,Date
FUND,000000002,AAA ,"300","30,000.00",66.667,Alder Co,Common Stock,12/06/2024
FUND,000000003,BBB ,"200","10,000.00",22.222,Birch Co,Common Stock,12/06/2024
FUND,CASHUSD00,-CASH- ,"5,000","5,000.00",11.111,Cash/Receivables/Payables,,12/06/2024
""",
        5000,
    ),
    "amount_and_isin": Export(
        """name;isin;quantity;buyingPrice;lastPrice;intradayVariation;amount;amountVariation;variation
"AULNE SWAP UCITS ETF";XX0000000AA1;300,00;80,00;100,00;0,59;"30 000,00";6 000,00;25,00
TOTAL;XX0000000BB2;200,00;40,00;50,00;-0,15;"10 000,00";2 000,00;25,00
"""
    ),
    "repeated_currency_heading": Export(
        """Depotübersicht vom 06.12.2024 21:28
Depotnummer;0000000001

ISIN;Wertpapiername;Stück/Nominale;Einstandskurs;Währung;Einstandswert;Währung;Bewertungskurs;Zeit;Kurswert;Währung
XX0000000AA1;ERLE AG;300;80,00;EUR;24.000,00;EUR;100,00;21:28 Uhr;30.000,00;EUR
XX0000000BB2;BIRKE DL-,01;200;40,00;EUR;8.000,00;EUR;50,00;21:28 Uhr;10.000,00;EUR
"";;;;Depot-Gesamtwert;32.000,00;EUR;;;40.000,00;EUR
""",
        account_currency="EUR",
    ),
    "labelled_footer": Export(
        """
"Stück / Nom.";"Bezeichnung";"WKN";"Typ";"Währung";"Akt. Kurs";"Diff. %";"Wert in EUR";"Datum";"Kaufwert in EUR";"ISIN"
"300";"ERLE AG";"A00001";"Aktie";"EUR";"100,00";"+0,10";"30.000,00";"06.12.2024";"24.000,00";"XX0000000AA1"
"200";"BIRKE AG";"A00002";"ETF";"EUR";"50,00";"-0,20";"10.000,00";"05.12.2024";"8.000,00";"XX0000000BB2"

"Depotwert";"EUR";"40.000,00";
"Kaufwert";"EUR";"32.000,00";
"Veränderung";"EUR";"8.000,00";"%";"25,00"
""",
        account_currency="EUR",
    ),
    "statement_with_sections": Export(
        """Account Statement for 0001 since 12/1/24 through 12/6/24

Cash Balance
DATE,TIME,TYPE,REF #,DESCRIPTION,Commissions & Fees,AMOUNT,BALANCE
12/2/24,10:00:00,TRD,="1",BOT +40 AAA @97,,"-3,880.00","5,000.00"

Account Trade History
,Exec Time,Spread,Side,Qty,Pos Effect,Symbol,Exp,Strike,Type,Price,Net Price,Order Type
,12/2/24 10:00:00,STOCK,BUY,+40,TO OPEN,AAA,,,STOCK,97.00,97.00,LMT

Equities
Symbol,Description,Qty,Trade Price,Mark,Mark Value
AAA,ALDER CO,+300,80.00,100.00,"$30,000.00"
BBB,BIRCH CO,+200,40.00,50.00,"$10,000.00"
,OVERALL TOTALS,,,,"$40,000.00"

Options
Symbol,Option Code,Exp,Strike,Type,Qty,Trade Price,Mark,Mark Value
AAA,AAA250117C110,17 JAN 25,110,CALL,-2,1.50,1.20,($240.00)

Profits and Losses
Symbol,Description,P/L Open,P/L %,P/L Day,Mark Value
AAA,ALDER CO,"$6,060.00",25.00%,$0.00,"$29,760.00"
BBB,BIRCH CO,"$2,000.00",25.00%,$0.00,"$10,000.00"

Account Summary
Net Liquidating Value,"$44,760.00"
""",
        0,
        1,
        "USD",
    ),
    "tagged_rows": Export(
        """Statement,Header,Field Name,Field Value
Statement,Data,Period,"December 6, 2024"
Mark-to-Market Performance Summary,Header,Asset Category,Symbol,Prior Quantity,Current Quantity,Current Price,Code
Mark-to-Market Performance Summary,Data,Stocks,AAA,260,300,100,
Cash Report,Header,Currency Summary,Currency,Total,Securities,Futures,
Cash Report,Data,Starting Cash,Base Currency Summary,8880,8880,0,
Cash Report,Data,Ending Cash,Base Currency Summary,5000,5000,0,
Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Quantity,Mult,Cost Basis,Close Price,Value,Code
Open Positions,Data,Summary,Stocks,USD,AAA,300,1,24000,100,30000,
Open Positions,Data,Lot,Stocks,USD,AAA,300,,24000,100,30000,ST
Open Positions,Data,Summary,Stocks,USD,BBB,200,1,8000,50,10000,
Open Positions,Total,,Stocks,USD,,,,32000,,40000,
Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Quantity,Mult,Cost Basis,Close Price,Value,Code
Open Positions,Data,Summary,Equity and Index Options,USD,AAA 17JAN25 110 C,1,100,150,1.2,120,
Trades,Header,DataDiscriminator,Asset Category,Currency,Symbol,Date/Time,Quantity,T. Price,Proceeds,Code
Trades,Data,Order,Stocks,USD,AAA,"2024-12-02, 10:00:00",40,97,-3880,O
Financial Instrument Information,Header,Asset Category,Symbol,Description,Conid,Multiplier
Financial Instrument Information,Data,Stocks,AAA,ALDER CO,1,1
""",
        5000,
        1,
        "USD",
    ),
    "table_for_each_asset_class": Export(
        """"Total Asset Value","Day Change","Total Cash & Equivalents"
"$45,000.00","UNCH","$5,000.00"
,
"Cash & Equivalents"
"Type","Account Name","Account Description","Mkt. Value"
"Cash","MAIN","**** 0001","$5,000.00"
"Total Cash & Equivalents","","","$5,000.00"
,
"Equities"
"Symbol","Description","Account Name","Quantity","Mkt. Price","Mkt. Value","As Of"
"AAA","ALDER CO","MAIN","300.00","$100.000","$30,000.00","12/6/2024"
"Total Equities","Total Equities","","","","$30,000.00",""
,
"Mutual Funds"
"Symbol","Description","Account Name","Quantity","Mkt. Price","Mkt. Value","As Of"
"BBB","BIRCH FUND","MAIN","200.00","$50.000","$10,000.00","12/5/2024"
"Total Mutual Funds","Total Mutual Funds","","","","$10,000.00",""
""",
        5000,
        0,
        "USD",
    ),
    "ticker_in_name": Export(
        """Data As of 12/06/2024,
Your Investments,Total Value,Last Price,Quantity,Change since last close ($)*,
FIRST RETIREMENT PLAN,
Total balance: $20000.00,
Alder Index Fund (AAA),$20000.00,$100.0000,200.0000,$5.00,
SECOND RETIREMENT PLAN,
Total balance: $20000.00,
Alder Index Fund (AAA),$10000.00,$100.0000,100.0000,$2.50,
Birch Total Bond Fund (BBB),$10000.00,$50.0000,200.0000,$1.00,
""",
        account_currency="USD",
    ),
    "footnotes_and_base_currency": Export(
        """Asset Class,Asset Strategy,Description,Ticker,CUSIP,Quantity,Base CCY,Local CCY,Price,Value,Local Value,Cost
"Equity","Large Cap","ALDER CO","AAA","000000002","300","USD","","100","30,000","","24,000"
"Fixed Income & Cash","Bonds","BIRCH BOND ETF","BBB","000000003","200","USD","","50","10,000","","8,000"
"Fixed Income & Cash","Cash","TREASURY MONEY MARKET FUND","ZZZXX","000000004","5,000","USD","","1","5,000","","5,000"

FOOTNOTES
 P,"'P' marks a trade that has not yet settled."
""",
        5000,
        0,
        "USD",
    ),
    "venue_in_symbol": Export(
        """Instrument,L/S,Currency,Amount,Open price,Current price,P/L (EUR),Market value (EUR),Symbol,Asset type
Shares (2),,,,,,8000,40000,,
Alder Co,Long,USD,300,80,105,6000,30000,AAA:xnas,Stock
Birch Co,Long,EUR,200,40,50,2000,10000,BBB:xnys,Stock
""",
        account_currency="EUR",
    ),
    "qualified_headings": Export(
        """Equity Symbol,Equity Description,Account Number,Asset Class,Quantity,Position Cost,Market Value,Currency
AAA,ALDER CO,00000001,STK,300,24000,30000,CAD
BBB,BIRCH CO,00000001,STK,200,8000,10000,CAD
""",
        account_currency="CAD",
    ),
    "table_of_cash_balances": Export(
        """Portfolio
Financial Instrument Description,Position,Currency,Market Price,Market Value,Average Price,Security Type
AAA,300,USD,100,30000,80,STK
BBB,200,USD,50,10000,40,STK

Cash Balances
Currency,Amount
USD,5000
Total (in USD),5000
""",
        5000,
        0,
        "USD",
    ),
    "dashes_for_empty_cells": Export(
        """,SEDOL,HOLDINGS,TICKER,% OF FUNDS*,MARKET VALUE*,SHARES
,---,Alder Co,AAA,99.99%,"$30,000.00",300
,2000002,Birch Co,BBB,<0.01%,"$10,000.00",200
""",
        account_currency="USD",
    ),
    "unknown_symbol_heading": Export(
        """"Slice","Name","Invested value","Value","Result","Owned quantity","Dividends gained","Dividends cash"
"AAA","Alder Co",24000,30000,6000,300,0,0
"BBB","Birch Co",8000,10000,2000,200,"N/A","N/A"
"Total","My pie",32000,40000,8000,"-",0,0
"""
    ),
}
