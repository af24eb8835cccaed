"""What columns' names say, in the languages that exports come in."""

import re


def _any(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _word(words: str) -> re.Pattern[str]:
    """It also finds one in camelCase."""
    return re.compile(rf"(?:(?<![^\W\d_])|(?<=[a-z])(?=[A-Z]))(?i:{words})(?![a-zà-ÿ])")


TIME = _any(
    r"time|date|yyyymmdd|pvm|stamp|epoch|datum|zeit|tijd|fecha|heure|horodat|tidspunkt|czas|время|дата|日時|日付|时间|日期"
    r"|(\b|_)(ts|t|dt|day|tag|tid|dato|data|hora|ora|aika|valid|when|utc|unix|period|year|jahr|start|from|von)(\b|_)"
    r"|_at$|last_(changed|updated|seen)"
)
ISSUED = _any(r"issue|^run|init|reference|created|published|model|origin|analysis")
START = _word("from|start|begin|beginn|von|ab|van|d[ée]but|inicio|desde|fra|från|od")
END = _word("to|end|ende|until|stop|bis|tot|fin|hasta|til|till|do")
CLOCK = _word("time|hour|hr|hh|hhmm|klo|kl|zeit|uhrzeit|stunde|heure|hora|ora|uur|tijd")
PARTS = {
    "year": _any(r"#?(year|yr|yy|yyyy|jahr|jaar|année|año|anno|år)"),
    "month": _any(r"month|mon|mo|mm|monat|maand|mois|mes|mese"),
    "day": _any(r"day|dy|dd|tag|dag|jour|d[ií]a|giorno"),
    "day of year": _any(r"doy|day[ _]?of[ _]?year|jday|julian([ _]?day)?"),
    "hour": _any(r"hour|hr|hh|stunde|uur|heure|hora|ora|hhmm"),
    "minute": _any(r"minute|min|mi|mn|mm|minuto"),
    "second": _any(r"second|sec|ss|sekunde"),
}

_DEVICES = "device|meter|sensor|entity|node|mote|machine|asset|mpan|mprn|ean|pod|cups|nmi|serial|series|zähler|compteur"
_PLACES = "station|stations|site|building|household|customer|account|farm|plant|zählpunkt"
_AS_NAME = r"([ _-]?(id|no|nr|number|nummer|name|key|code))?"
DEVICE = _any(rf"(^|\.)({_DEVICES}){_AS_NAME}$")
KEY = _any(rf"(^|\.)(id|({_DEVICES}|{_PLACES}){_AS_NAME})$|[ _-]id$|(?-i:[a-z]I[dD])$")
NO_KEY = _any(
    r"status|state|quality|qualit|kvalitet|calidad|laatu|flag|mode|note|comment|remark|condition|summary|label|source|^units?\b"
    r"|unit_of|einheit|eenheid|unité|unidad"
)
ROW_NUMBER = _any(r"column 1|unnamed: 0|#|record|no\.?|nr\.?|index|row|entry_id|id")
ZONE = _word("tz|zone|timezone|zeitzone|offset")
AMOUNT = _word("[km]?wh|energy|energie|consumption|verbrauch|verbruik|usage|volume|rain")
