"""Words that occur in dates, times and numbers. Comparison ignores case and accents."""

import re
import unicodedata

# ruff: noqa: RUF001, E501

MONTHS = (
    "january januar janvier enero janeiro gennaio januari jänner styczeń stycznia ocak январь января tammikuuta leden ledna ianuarie січень січня ιανουαρίου يناير 一月",
    "february februar février febrero fevereiro febbraio februari luty lutego şubat февраль февраля helmikuuta únor února лютий лютого φεβρουαρίου فبراير 二月",
    "march mar märz maerz mrz mars marzo março maart mrt maret marts marzec marca mart март марта maaliskuuta březen března martie március mac березень березня μαρτίου مارس 三月",
    "april avril abril aprile kwiecień kwietnia nisan апрель апреля huhtikuuta duben dubna aprilie április квітень квітня απριλίου أبريل 四月",
    "may mai mayo maio maggio mei maj maja mayıs май мая toukokuuta květen května május травень травня μαΐου مايو 五月",
    "june juni juin junio junho giugno czerwiec czerwca haziran июнь июня kesäkuuta červen června čvn iunie június червень червня ιουνίου يونيو 六月",
    "july juli juillet julio julho luglio lipiec lipca temmuz июль июля heinäkuuta červenec července čvc iulie július julai липень липня ιουλίου يوليو 七月",
    "august août agosto augustus augusti agustus agt sierpień sierpnia ağustos август августа elokuuta srpen srpna augusztus ogos серпень серпня αυγούστου أغسطس 八月",
    "september septembre septiembre setiembre setembro settembre wrzesień września eylül сентябрь сентября syyskuuta září septembrie szeptember вересень вересня σεπτεμβρίου سبتمبر 九月",
    "october oktober octobre octubre outubro ottobre październik października ekim октябрь октября lokakuuta říjen října octombrie жовтень жовтня οκτωβρίου أكتوبر 十月",
    "november novembre noviembre novembro listopad listopada kasım ноябрь ноября marraskuuta listopadu noiembrie листопад листопада νοεμβρίου نوفمبر 十一月",
    "december dezember décembre diciembre dezembro dicembre desember grudzień grudnia aralık декабрь декабря joulukuuta prosinec prosince decembrie disember грудень грудня δεκεμβρίου ديسمبر 十二月",
)

WEEKDAYS = """monday tuesday wednesday thursday friday saturday sunday montag dienstag mittwoch donnerstag freitag samstag
sonntag lundi mardi mercredi jeudi vendredi samedi dimanche lunes martes miércoles jueves viernes sábado domingo
lunedì martedì mercoledì giovedì venerdì sabato domenica segunda terça quarta quinta sexta feira maandag dinsdag
woensdag donderdag vrijdag vr zaterdag zondag måndag tisdag tirsdag onsdag torsdag fredag lördag söndag poniedziałek
wtorek środa czwartek piątek pt sobota niedziela pazartesi pzt salı çarşamba perşembe cuma cumartesi cmt pazar
понедельник вторник среда четверг пятница суббота воскресенье пн чт пт сб вс"""

DATE_FILLERS = "st nd rd th of de del den er at m kl um г года р thg tháng năm"
"""Words that are ignored in a date."""

ASIAN_FILLERS = "[年月日火水木金土曜星期周週天一二三四五六년월일화수목금토요]+"
"""Pattern of ignored characters, including weekdays, for scripts without spaces."""

ERAS = {"r": 2018, "令和": 2018, "h": 1988, "平成": 1988}
"""The year before each Japanese era began."""

ZONE_OFFSET_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9,
    "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "SAST": 2, "ICT": 7, "WIB": 7,
}  # fmt: skip
REGIONAL_ZONES = {
    "America/New_York": "et eastern", "America/Chicago": "ct central", "America/Denver": "mt mountain",
    "America/Los_Angeles": "pt pacific", "UTC": "utc gmt",
}  # fmt: skip
"""Words that name each zone whatever the season."""
AMBIGUOUS_ZONES = ("CST", "IST", "ET", "CT", "MT", "PT", "UHR", "UUR", "H", "HS", "HRS")
"""Suffixes that identify several time zones or none. The time is treated as naive."""

MULTIPLIERS = {
    "k": 1e3, "mil": 1e3, "tsd": 1e3, "тыс": 1e3, "m": 1e6, "mn": 1e6, "mm": 1e6, "mio": 1e6, "mln": 1e6, "млн": 1e6,
    "b": 1e9, "bn": 1e9, "mrd": 1e9, "md": 1e9, "mld": 1e9, "млрд": 1e9, "t": 1e12, "万": 1e4, "萬": 1e4, "亿": 1e8,
    "億": 1e8, "l": 1e5, "cr": 1e7,
}  # fmt: skip
NULL_VALUES = (
    "",
    "null",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "#n/a n/a",
    "none",
    "nil",
    "nd",
    "n.a.",
    "-",
    "--",
    "---",
    ".",
    "—",
    "–",
)
FIAT_CURRENCIES = "USD EUR GBP GBX JPY CHF CAD AUD NZD CNY HKD INR BRL KRW SEK NOK DKK PLN TRY RUB MXN ZAR SGD"
CURRENCY_CODES = {
    "us$": "USD", "ca$": "CAD", "c$": "CAD", "au$": "AUD", "a$": "AUD", "nz$": "NZD", "hk$": "HKD", "s$": "SGD",
    "r$": "BRL", "mx$": "MXN", "nt$": "TWD", "$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "円": "JPY", "元": "CNY",
    "₹": "INR", "₩": "KRW", "원": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS", "฿": "THB", "₫": "VND", "₱": "PHP",
    "zł": "PLN", "kč": "CZK", "p": "GBp", "pence": "GBp",
}  # fmt: skip
"""The usual currency of each sign."""
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[\u3040-\ud7af])(?=[A-Za-z])")
_ASCII_TRANSLATION = str.maketrans({"ı": "i", "ø": "o", "ł": "l", "đ": "d", "%": " pct "})


def tokenize(text: str) -> list[str]:
    """Split `text` into lower-case words without accents."""
    letters = unicodedata.normalize("NFKD", _WORD_BOUNDARY.sub(" ", text).casefold()).translate(_ASCII_TRANSLATION)
    unaccented = "".join(char for char in letters if unicodedata.category(char)[0] != "M")
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", unaccented))
