"""Synthetic exports of the same prices in many vendor formats, as (header, row, footer, encoding)."""

# ruff: noqa: E501, RUF001

import pandas as pd

from tests.markets import market

DAILY = market(70, freq="B").assign(Volume=lambda frame: frame["Volume"].round(-1))
DAILY[["Open", "High", "Low", "Close"]] = (DAILY[["Open", "High", "Low", "Close"]] * 15).round(2)
HOURLY = DAILY.assign(Date=pd.date_range("2024-03-12 20:00", periods=70, freq="h"))
MONTHS = {
    "fr": "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
    "de": "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "es": "ene feb mar abr may jun jul ago sept oct nov dic",
}


def build_template_values(bar):
    """d is the date; o, h, l, c, v are plain; O, H, L, C, V are 1.234,56; x is a wrong price."""
    values = {"o": bar.Open, "h": bar.High, "l": bar.Low, "c": bar.Close, "v": int(bar.Volume), "x": bar.Close - 7}
    european = {key.upper(): f"{value:,}".translate(str.maketrans(",.", ".,")) for key, value in values.items()}
    months = {language: names.split()[bar.Date.month - 1] for language, names in MONTHS.items()}
    extra = {"d": bar.Date, "s": int(bar.Date.timestamp()), "k": bar.Volume / 1000, "n": bar.Index + 1}
    return (
        values
        | european
        | months
        | extra
        | {"roc": bar.Date.year - 1911, "serial": bar.Date.timestamp() / 86400 + 25569}
    )


def write_export(path, header, row, footer="", encoding="utf-8", frame=DAILY):
    lines = [header, *(row.format(**build_template_values(bar)) for bar in frame.itertuples()), footer]
    path.write_bytes("\n".join(lines).lstrip("\n").encode(encoding))
    return path


# fmt: off
DAILY_EXPORTS = {
    "german bank": ("Historische Kurse\nWKN;123456\n\nDatum;Eröffnung;Hoch;Tief;Schlusskurs;Stücke;Umsatz",
                    "{d:%d.%m.%y};{O} €;{H} €;{L} €;{C} €;{V};{X}", "", "cp1252"),
    "german words": ("Datum\tErster\tHoch\tTief\tVortag\tSchluss\tVolumen", "{d.day}. {de} {d.year}\t{O}\t{H}\t{L}\t{X}\t{C}\t{V}"),
    "french": ("Date;Dernier;Ouv.; Plus Haut;Plus Bas;Vol.;Variation %", "{d.day} {fr} {d.year};{C};{O};{H};{L};{V};-0,4%"),
    "spanish": ("Fecha|Cierre anterior|Apertura|Máximo|Mínimo|Precio de cierre|Volumen", "{d:%d}-{es}-{d:%y}|{X}|{O}|{H}|{L}|{C}|{V}"),
    "polish": ("Data,Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen", "{d:%Y-%m-%d},{o},{h},{l},{c},{v}", "", "cp1250"),
    "turkish": ("Tarih;Şimdi;Açılış;Yüksek;Düşük;Hac.;Fark %", "{d:%d.%m.%Y};{C};{O};{H};{L};{V};1,2%", "", "cp1254"),
    "russian": ("Дата;Цена;Откр.;Макс.;Мин.;Объём", "{d:%d.%m.%Y};{C};{O};{H};{L};{V}", "", "cp1251"),
    "japanese": ("日付,始値,高値,安値,終値,出来高", '{d.year}年{d.month}月{d.day}日,"{o:,}","{h:,}","{l:,}","{c:,}","{v:,}"', "", "cp932"),
    "korean": ("일자,종가,대비,시가,고가,저가,거래량,거래대금", '"{d:%Y. %m. %d.}",{c},-5,{o},{h},{l},{v},{x}', "", "cp949"),
    "taiwan": ('"113年 各日成交資訊"\n"日期","成交股數","開盤價","最高價","最低價","收盤價",',
               '"{roc}/{d:%m/%d}","{v:,}","{o:,}","{h:,}","{l:,}","{c:,}",', '"說明:"', "cp950"),
    "chinese terminal": ("600000 日线 前复权\n      日期\t    开盘\t    最高\t    最低\t    收盘\t    成交量",
                         "{d:%Y/%m/%d}\t{o}\t{h}\t{l}\t{c}\t{v}", "数据来源:示例", "gb18030"),
    "vietnamese": ("Ngày,Lần cuối,Mở,Cao,Thấp,KL", "{d:%d/%m/%Y},{c},{o},{h},{l},{k}K"),
    "swiss": ("Date;Open;High;Low;Close;Volume", "{d:%d.%m.%Y};{o};{h};{l};CHF {c};{v}", "", "utf-16"),
    "nordic": ("sep=;\nDate;Bid;Ask;Opening price;High price;Low price;Closing price;Average price;Total volume;",
               "{d:%Y-%m-%d};{X};{X};{O};{H};{L};{C};{X};{V};"),
    "unknown language": ("Dagsetning;Lokaverð;Opnun;Hæsta;Lægsta;Magn", "{d:%d.%m.%Y};{C};{O};{H};{L};{V}"),
    "terminal": ("Security,XYZ US Equity\nStart Date,3/25/2024\nEnd Date,6/28/2024\n\nDates,PX_LAST,PX_OPEN,PX_HIGH,PX_LOW,PX_VOLUME",
                 "{d.month}/{d.day}/{d.year},{c},{o},{h},{l},{v}"),
    "web page": ("Date\tOpen\tHigh\tLow\tClose*\tAdj Close**\tVolume", "{d:%b %d, %Y}\t{o:,}\t{h:,}\t{l:,}\t{c:,}\t{x:,}\t{v:,}",
                 "Mar 22, 2024\t0.24 Dividend\n*Close price adjusted for splits."),
    "futures": ("Time,Open,High,Low,Last,Change,%Chg,Volume,Open Int", "{d:%m/%d/%Y},{o},{h},{l},{c},-1.5,-0.1%,{v},{n}",
                '"Downloaded as of 06-28-2024 05:10pm CDT"'),
    "long dates": ("Date,Open,High,Low,Close,Volume", '"{d:%A, %B %d, %Y}",${o},${h},${l},"${c:,}",{v}'),
    "sheet function": ("Date,Open,High,Low,Close,Volume", "{d.month}/{d.day}/{d.year} 16:00:00,{o},{h},{l},{c},{v}"),
    "day counts": ("Date,Open,High,Low,Close,Volume", "{serial:.0f},{o},{h},{l},{c},{v}"),
    "six digits": ("<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>", "SBER,D,{d:%y%m%d},0,{o},{h},{l},{c},{v}"),
    "year last": ("Date,Open,High,Low,Close,Volume", "{d.day}{d:%m%Y},{o},{h},{l},{c},{v}"),
    "date in parts": ("Year,Month,Day,Open,High,Low,Close,Volume", "{d.year},{d.month},{d.day},{o},{h},{l},{c},{v}"),
    "r with row names": ('"XYZ.Open" "XYZ.High" "XYZ.Low" "XYZ.Close" "XYZ.Volume" "XYZ.Adjusted"', '"{d:%Y-%m-%d}" {o} {h} {l} {c} {v} {x}'),
    "r numbered": ("Date,Open,High,Low,Close,Volume", '"{n}",{d:%Y-%m-%d},{o},{h},{l},{c},{v}'),
    "research": ("PERMNO,date,TICKER,BIDLO,ASKHI,PRC,VOL,RET,OPENPRC", "10107,{d:%d%b%Y},XYZ,{l},{h},{c},{v},0.01,{o}"),
    "both bases": ("date,adjClose,adjHigh,adjOpen,close,high,low,open,volume", "{d:%Y-%m-%d}T00:00:00.000Z,{x},{x},{x},{c},{h},{l},{o},{v}"),
    "decoys first": ("Date,Close (previous),Close Change,52 Week High,Open Interest,Volume MA,Open,High,Low,Close,Volume",
                     "{d:%Y-%m-%d},{x},1,{x},{n},{n},{o},{h},{l},{c},{v}"),
    "india": ("Date ,series ,OPEN ,HIGH ,LOW ,ltp ,close ,VALUE ,No.of Shares", "{d:%d-%B-%Y},EQ,{o},{h},{l},{x},{c},{v}00,{v}"),
    "aligned": ("Date        Open     High      Low    Close  Adj Close   Volume", "{d:%Y-%m-%d} {o:8} {h:8} {l:8} {c:8} {x:10.2f} {v:8}"),
    "markdown": ("| Date | Open | High | Low | Close | Volume |\n|---|---|---|---|---|---|", "| {d:%Y-%m-%d} | {o} | {h} | {l} | {c} | {v} |"),
    "long headings": ("CH_SYMBOL,CH_TIMESTAMP,CH_TRADE_HIGH_PRICE,CH_TRADE_LOW_PRICE,CH_OPENING_PRICE,CH_PREVIOUS_CLS_PRICE,CH_CLOSING_PRICE,CH_TOT_TRADED_QTY",
                      "XYZ,{d:%F},{h},{l},{o},{x},{c},{v}"),
    "compounds": ("Datum;Eröffnungspreis;Tageshoch;Tagestief;Schlusspreis;Stückumsatz", "{d:%d.%m.%Y};{O};{H};{L};{C};{V}", "", "cp1252"),
    "two languages": ("日期_Date,前收盘价_PrevClPr,开盘价_Oppr,最高价_Hipr,最低价_Lopr,收盘价_Clpr,成交量_Trdvol", "{d:%F} 星期一,{x},{o},{h},{l},{c},{v}"),
    "two rows": ("Trade,Opening,Day,Day,Closing,Total\nDate,Price,High,Low,Price,Volume", "{d:%F},{o},{h},{l},{c},{v}"),
    "wrapped headings": ('Date,"Open\nPrice","High\nPrice","Low\nPrice","Close\nPrice",Volume', "{d:%F},{o},{h},{l},{c},{v}"),
    "only the close is known": ("Dagur,Opnun,Hæsta,Lægsta,Close,Volume", "{d:%F},{o},{h},{l},{c},{v}"),
    "a further unknown price": ("Dagur,Opnun,Hæsta,Lægsta,Fyrsta,Lokaverð,Magn", "{d:%F},{o},{h},{l},{o},{c},{v}"),
    "settled only": ("Date,Open,High,Low,Close,Settle,Volume", "{d:%F},{o},{h},{l},0,{c},{v}"),
    "expiry first": ("Expires,Quoted,Open,High,Low,Close,Volume", "2024-12-20,{d:%F},{o},{h},{l},{c},{v}"),
    "reais": ("Data;Abertura;Máxima;Mínima;Fechamento;Quantidade", "{d:%d/%m/%Y};R$ {O};R$ {H};R$ {L};R$ {C};{V}", "", "cp1252"),
    "pence": ("Date,Open,High,Low,Close,Volume", '{d:%d/%m/%Y},"{o:,}p","{h:,}p","{l:,}p","{c:,}p",{v}'),
    "tuesday in march": ("Fecha;Apertura;Máximo;Mínimo;Cierre;Volumen", "mar, {d.day} {es} {d.year};{O};{H};{L};{C};{V}"),
    "buddhist years": ("วันที่,ราคาเปิด,ราคาสูงสุด,ราคาต่ำสุด,ราคาปิด,ปริมาณ (หุ้น)", "{d:%d/%m}/2567,{o},{h},{l},{c},{v}", "", "cp874"),
    "japanese era": ("日付,始値,高値,安値,終値,出来高", "R6.{d.month}.{d.day},{o},{h},{l},{c},{v}", "", "euc_jp"),
    "right to left": ("תאריך,פתיחה,גבוה,נמוך,שער נעילה,נפח", "\u200e{d:%d}\u200f/{d:%m/%Y},{o},{h},{l},\u200e{c},{v}"),
    "year before a month's name": ("Date,Open,High,Low,Close,Volume", "{d:%y-%b-%d},{o},{h},{l},{c},{v}"),
    "each line in one cell": ('"Date,""Price"",""Open"",""High"",""Low"",""Vol."""', '"{d:%m/%d/%Y},""{c:,}"",""{o:,}"",""{h:,}"",""{l:,}"",""{k}K"""'),
    "padded lines": ("Date,Open,High,Low,Close,Volume;;", "{d:%F},{o},{h},{l},{c},{v};;"),
    "no header, close first": ("", "{s},{c},{h},{l},{o},{v}"),
    "no header, low first": ("", "{s}000,{l},{h},{o},{c},{v}"),
    "no header, symbol first": ("", "XYZ,{d:%Y%m%d},{o},{h},{l},{c},{v}"),
    "no header, volume inside": ("", "{d:%m/%d/%Y},{c},{v},{o},{h},{l}"),
}
HOURLY_EXPORTS = {
    "compact": ("", "{d:%Y%m%d %H%M%S};{o};{h};{l};{c};{v}"),
    "twelve hours": ("Date,Time,Open,High,Low,Close,Volume", "{d:%m/%d/%Y},{d:%I:%M %p},{o},{h},{l},{c},{v}"),
    "hour and half": ("Date,Symbol,Open,High,Low,Close,Volume BTC,Volume USD", "{d:%Y-%m-%d %I-%p},BTCUSD,{o},{h},{l},{c},{v},{x}"),
    "lost zeros": ("<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>", "{d:%Y%m%d},{d.hour}0000,{o},{h},{l},{c},{v}"),
    "digits": ("datetime,open,high,low,close,volume", "{d:%Y%m%d%H%M},{o},{h},{l},{c},{v}"),
    "day counts": ("Time,Open,High,Low,Close,Volume", "{serial:.8f},{o},{h},{l},{c},{v}"),
    "day beside time": ("date,timestamp,open,high,low,close,volume", "{d:%Y-%m-%d},{d:%Y-%m-%d %H:%M},{o},{h},{l},{c},{v}"),
    "nanoseconds": ("ticker,volume,open,close,high,low,window_start", "XYZ,{v},{o},{c},{h},{l},{s}000000000"),
    "zone by name": ("Gmt time,Open,High,Low,Close,Volume", "{d:%d.%m.%Y %H:%M:%S}.000,{o},{h},{l},{c},{v}"),
    "browser": ("date,open,high,low,close,volume", "{d:%a %b %d %Y %H:%M:%S} GMT+0100 (Central European Time),{o},{h},{l},{c},{v}"),
    "bid and ask": ("DateTime,BidOpen,BidHigh,BidLow,BidClose,AskOpen,AskClose,Volume", "{d:%m/%d/%Y %H:%M:%S}.000,{o},{h},{l},{c},{x},{x},{v}"),
    "no header, bare clock": ("", "{d:%m/%d/%Y},{d:%H%M},{o},{h},{l},{c},{v}"),
    "tabs above commas": ("日期\t时间\t开盘\t最高\t最低\t收盘\t成交量", "{d:%Y/%m/%d},{d:%H%M},{o},{h},{l},{c},{v}"),
    "milliseconds in digits": ("date,time,open,high,low,close,volume", "{d:%F},{d:%Y%m%d%H%M%S}000,{o},{h},{l},{c},{v}"),
    "year after the clock": ("ts,open,high,low,close,volume", "{d:%a %b %d %H:%M:%S %Y},{o},{h},{l},{c},{v}"),
    "clock before the date": ("ts,open,high,low,close,volume", "{d:%H:%M %d/%m/%Y},{o},{h},{l},{c},{v}"),
    "dotted clock": ("Data;Apertura;Massimo;Minimo;Chiusura;Volume", "{d:%d/%m/%Y %H.%M.%S};{O};{H};{L};{C};{V}"),
    "japanese clock": ("日時,始値,高値,安値,終値,出来高", "{d:%Y年%m月%d日 %H時%M分},{o},{h},{l},{c},{v}"),
    "day zero": ("Date,Time,Open,High,Low,Close,Volume", "{d:%F} 00:00:00,1899-12-30 {d:%T},{o},{h},{l},{c},{v}"),
    "time in parts": ("year,month,day,hour,open,high,low,close,volume", "{d.year},{d.month},{d.day},{d.hour},{o},{h},{l},{c},{v}"),
    "letters by side": ("time,volume,bid_o,bid_c,mid_o,mid_h,mid_l,mid_c", "{d:%FT%T}.000000000Z,{v},{x},{x},{o},{h},{l},{c}"),
    "nested json": ('{"prices": [{"snapshotTime": null}',
                    ',{{"snapshotTime": "{d}", "openPrice": {{"bid": {o}, "ask": {x}}}, "closePrice": {{"bid": {c}, "ask": {x}}}, '
                    '"highPrice": {{"bid": {h}}}, "lowPrice": {{"bid": {l}}}, "lastTradedVolume": {v}}}', "]}"),
    "time first": ("Zeit;Datum;Eröffnung;Hoch;Tief;Schluss;Volumen", "{d:%H:%M};{d:%d.%m.%Y};{O};{H};{L};{C};{V}"),
}
# fmt: on
