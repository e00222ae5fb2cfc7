"""Column headings by vendor and language. Comparison ignores case, accents, spaces and punctuation."""

# ruff: noqa: RUF001, E501

# Each field has groups of headings in order of precedence. The index of a group is its rank.
FIELD_HEADINGS = {
    "close": (
        """close closing closelast closed closep cls clos clot final endprice preult clsprc clspric prccd prc trdprc clpr stckclpr tddclsprc
        schluss cloture fermeture cierre fechamento fecho fechar chiusura slot
        zamkniecie zamkniecia kapanis slutkurs stangning stangningskurs sluttkurs lukkekurs paatoskurssi paatos
        zaver zaverecna zaverecny zaro zaroar inchidere penutupan tutup dongcua giadongcua κλεισιμο закрытие закрытия закр
        закриття 收盘 收盘价 收盤 收盤價 收市 收市价 收市價 終値 终值 종가 ราคาปิด ปิด إغلاق الإغلاق סגירה נעילה שערנעילה
        बंद پایانی قیمتپایانی""",
        "settle settlement settled 结算价 結算價",
        """last lasttrade lasttraded lastsale latest ltp ultimo ultima ult dernier letzter zuletzt laatste ostatnio
        ostatni senaste siste sidste seneste viimeisin viim utolso son simdi terakhir lancuoi τελευταια последняя послед 最新 最新价
        현재가 ล่าสุด اخرسعر آخرسعر שעראחרון""",
        """price prices rate exchangerate nav navs netassetvalue navperunit netassetvalueperunit unitprice unitvalue altprc vl valeurliquidative valorliquidativo valorcuota vlquota quote tradeprice obsvalue rucknahmepreis anteilspreis anteilswert preis kurs curs prix cours precio preco cotacao cotizacion
        prezzo prijs koers cena pris hinta kurssi fiyat harga gia arfolyam pret τιμη цена курс ціна 价格 價格 価格
        单位净值 基準価額 가격 ราคา السعر שער मूल्य कीमत""",
        "mid midpoint spot value level indexlevel indexvalue valor valeur wert",
        "bid bestbid",
    ),
    "adj_close": (
        """adjclose adjustedclose closeadj closeadjusted adjusted adj adjclosing adjustedclosing adjlast adjustmentclose giadieuchinh
        bereinigterschlusskurs adjschluss schlussbereinigt clotureajustee coursajuste cierreajustado cierreajus
        fechamentoajustado chiusuraaggiustata chiusuraagg 调整后收盘价 复权收盘价 复权价 調整後終値 終値調整値 調整後收市價 수정종가""",
    ),
    "open": (
        """open opening openp opn oppr preabe opnprc opnpric prcod openprc mkp stckoprc tddopnprc first eroffnung eroeffnung eroffn
        erster ouverture ouv ouvert premier apertura abertura abrir otwarcie
        otwarcia acilis oppning oppningskurs oppen apning apningskurs abning abningskurs abnings avaus avauskurssi
        otevreni nyito nyitoar deschidere pembukaan buka mo mocua giamocua ανοιγμα открытие открытия откр відкриття
        开盘 开盘价 開盤 開盤價 開市 開市價 始値 시가 오픈 الفتح ราคาเปิด เปิด افتتاح الافتتاح פתיחה שערפתיחה खुला खुल اولین""",
    ),
    "high": (
        """high hi highest max maximum premax hiprc hghpric prchd askhi hipr stckhgpr tddhgprc hoch hochst hoechst
        haut plushaut maximo maxima alto alta massimo hoog hoogste najwyzszy maks kursmaksymalny yuksek
        enyuksek hogst hogsta hoy hoyeste hoj hojest hojeste ylin nejvyssi maxim tertinggi tinggi عالي cao caonhat giacaonhat υψηλο
        максимум макс максимальная 最高 最高价 最高價 高 高値 고가 สูงสุด ราคาสูงสุด أعلى الأعلى גבוה שערגבוה उच्च بیشترین""",
    ),
    "low": (
        """low lo lowest min minimum premin lopr loprc lwpric prcld bidlo stcklwpr tddlwprc tief tiefst bas
        plusbas minimo minima bajo baixo baixa laag laagste najnizszy kursminimalny dusuk endusuk lagst lagsta lav
        lavest laveste alin nejnizsi minim terendah rendah منخفض कम thap thapnhat giathapnhat χαμηλο минимум мин минимальная мінімум
        最低 最低价 最低價 低 安値 저가 ต่ำสุด ราคาต่ำสุด أدنى الأدنى נמוך שערנמוך निम्न کمترین""",
    ),
    "volume": (
        """volume vol volumes totalvolume volumetotal volumefrom basevolume volumebase tradedvolume volumetraded
        tradingvolume realvolume totaltradequantity totaltradedquantity tottrdqty ttltrdqnty ttltradgvol sharestraded
        shares noofcontracts cvol quatot trdvol dnshrtrd stuckumsatz umsatzst acvol khoiluongkhoplenh 总手 noofshares numberofshares quantity qty acvolume acvolun cshtrd trqu acmlvol acctrdvol volumen stuck
        stucke stuecke stuckzahl quantite quantidade volumi wolumen wol hacim hac volym totalvolym volum volyymi objem
        kl khoiluong ογκος объем объём обсяг 成交量 交易量 成交股数 成交股數 出来高 売買高 거래량 ปริมาณ الحجم حجم מחזור נפח
        वॉल्यूम मात्रा""",
        "adjvolume tickvol tickvolume ticks totalticks",
    ),
    "split": (
        """split splits stocksplit stocksplits sharesplit splitratio splitfactor splitcoefficient splitcoef splitcoeff
        stocksplitratio aktiensplit splitfaktor desdobramento 株式分割 拆股 拆股比例""",
    ),
    "dividend": ("dividend dividends dividendamount divcash divamt exdividend capitalgains dividende dividendo",),
    "date": (
        """date dates datetime tradedate tradingdate tradeday tradingday exchangedate businessdate pricedate quotedate
        observationdate navdate caldt dlycaldt mthcaldt effectivedate datadate timeopen opentime opendate starttime timeperiodstart begin
        localtime gmttime snappedat tsevent windowstart traddt trddt dtyyyymmdd basdt stckbsopdate ds datum handelstag fecha fechahora
        data datahora dato paivamaara pvm tarih tanggal tarikh ngay ημερομηνια дата 日期 交易日期 交易日 净值日期 日付 日付け 年月日
        日時 날짜 일자 วันที่ تاريخ التاريخ تاریخ תאריך तारीख दिनांक""",
        """time times timestamp hour zeit uhrzeit zeitpunkt heure hora ora tijd czas godzina tid saat время час 时间
        時間 時刻 시간 เวลา الوقت""",
        "unix unixtime unixtimestamp epoch ts dt day month week period start tag jour dia mes monat periode periodo",
        "closetime timeclose endtime timeperiodend",
    ),
    "symbol": (
        """symbol symbols ticker tickers tic tscode tckrsymb tradingsymbol pair instrument ric secid uniqueid stockid stockcode securitiescode securitycode tradingcode stkcd
        codneg nemotecnico
        symbole simbolo sembol тикер 股票代码 证券代码 代码 代碼 證券代號 銘柄コード コード 종목코드""",
        "code stock asset coin security isin permno gvkey codigo ativo papel wkn contract underlying",
    ),
    "name": ("name names currency company crypto market index id slug nom nombre nome 名称 名稱 종목명",),
}

FIELD_LETTERS = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume", "t": "date", "d": "date"}
"""These are also tickers, so they apply only if o, h, l and c are all present."""

FILLERS = """price prices px prc value values rate level index daily day 24h of the in at per share de du di del cours prix
precio preco prezzo kurs ar kurz цена руб шт usd usdt eur gbp gbx jpy inr cny krw brl chf cad aud rs tl pln sek nok dkk utc gmt et
est cet ms uns raw unadjusted best bid mid trade 1 2 3 4 5 6"""
"""Words that can be dropped from a heading such as `24h Open (USD)` or `4. close`."""

DERIVED_WORDS = """prev previous prior pre yesterday next change chg pct percent return returns log diff lag ma sma ema avg
average mean 52 52w week weeks year ytd predicted forecast target vortag anterior veille precedente adj adjusted ask
前 昨 涨跌 전일 מתואם"""
"""Words that mark a column as derived from the field that its heading mentions."""

NON_PRICE_WORDS = "interest int time date spread limit ratio range count update updated ask"
"""Words that prevent a longer heading, such as Open Interest, from matching a price field."""

VOLUME_WORDS = "volume volumen volumi qty quantity quantidade объем 成交量 交易股数 出来高 売買高 거래량"
"""Words that identify the volume even within a longer heading."""

TRADE_SIZES = "size tradesize lastsize lastqty sz amount baseamount"
"""Volume headings in a table of trades. In a table of bars, Amount is the turnover."""

CRSP_PRICES = "prc dlyprc mthprc altprc"

PREFIXES = "tages dly mth daily 日 当日 ราคา gia سعر שער"
SUFFIXES = "kurs skurs preis spreis koers skoers pris spris price prc hinta kurssi 价 價 价格 指数 指數 点位"
"""Affixes that form a compound word with a field name."""

DECIMAL_COMMA_WORDS = """datum fecha data dato tarih tanggal ngay дата päivämäärä ημερομηνία clôture dernier cours ouverture
schluss schlusskurs cierre último fechamento chiusura"""
"""Headings in languages that mostly use a decimal comma."""
