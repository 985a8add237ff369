"""Labels fact-check headlines: a plain debunk is a non-rumour, and the claim recovered from it is a rumour."""

import re

from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

_SITE_NAME = re.compile(
    r"^(?:\[.{0,20}?\] )?(?:(?:#|Como )[Vv]erificamos: |PolitiFact - |Le vrai du faux\. |Désintox\. )?"
    r"| \| [\w ]{1,20}$|\s[–-]\s*$"
)
_DEBUNK_PATTERNS = {
    "ar": r"^خطأ،|؟ خطأ|^هذ.*(?: ليست? | لا | لم | ولا | وليست? |مركّب)|غير صحيح|(?:زائف|مضلل|كاذب)$",
    "de": r"(?:^|: )Nein\b|^Keine? (?:Beleg|Beweis|Hinweis)|^(?:Falsche|Gefälschte|Manipulierte|Erfundene)[rs]? "
    r"|\b(?:ist|sind) (?:eine? |frei )?(?:Fälschung|Fake|falsch|erfunden|gefälscht)",
    "en": r"^(?:Fact [Cc]heck: )?No, |^(?:False claim|FALSE|HOAX): |\b(?:is|are) (?:fake|false|a hoax|doctored)$"
    r"|(?i:\b(?:did|does|do|has|have) not\b|\bfalsely\b)",
    "es": r"^No, |^(?:Es f|F)also que |^No (?:hay|existe|es cierto)|\bes (?:un montaje|un bulo|fals[oa])\b|^El bulo"
    r"|^[^:“\"«]+ no (?:ha dicho|dijo|muestra|fue|es de)\b",
    "fr": r"(?:^|[:?] )[Nn]on, |\bC['’]est faux|^Faux\b|\bne montre(?:nt)? pas\b",
    "hi": r"फ़र्ज़ी|फर्जी|ग़लत|गलत|झूठ|^नहीं",
    "id": r"^Benarkah ",
    "it": r"^No, |^(?:Falso|Notizia falsa): |^La bufala",
    "no": r"^Nei, ",
    "pl": r"^Nie, |\bFałsz\b|[Ff]ake news[!.]?$",
    "pt": r"^Não, |^É (?:fals[oa]|#FAKE) |^Não (?:há provas|é verdade)|\bÉ falso\.?$",
    "ru": r"^Фейк: ",
    "ta": r"வதந்தி|தவறான|போலி",
}
# The groups of a pattern, concatenated, are the claim. Either a marker or the only negation is left out.
_CLAIM_PATTERNS = {
    "ar": [r"(.+?)[\s.…–-]*[.…–-]\s*(?:خبر |عنوان )?(?:زائف|مضلل)"],
    "de": [r"Nein(?:,| –) (?!es |das ist)([^,:–]+ )nicht ([^,:–]+)"],
    "en": [r"(?:False claim|FALSE|HOAX): (?!(?:Photo|Video|Image)s? of|.*\bquote\b)(.+)"],
    "es": [
        r"(?:Es f|F)also que ([^:;,]+)",
        r"No, ([^,:;]+ )no ([^,:;]+)",
        r"([^,:;]+ )no ((?:ha dicho|dijo) [^,:;]+)",
    ],
    "fr": [r"Non, ([^,:;]+ )(?:ne |n['’])(\w+ )pas (?!de |d['’])([^,:;]+)", r"([^?]+?) ?\? C['’]est faux"],
    "it": [r"(?:Falso|Notizia falsa): (.+)", r"No, ([^,:;]+ )non ([^,:;]+)"],
    "pl": [r"Nie, ([^,:;]+ )nie ([^,:;]+)"],
    "pt": [r"É (?:falso|#FAKE) que ([^;]+)", r"(.+) #boato"],
    "ru": [r"Фейк: (.+)"],
}
# A second clause or a second negation is usually the fact-checker's correction.
_CORRECTION_PATTERNS = {
    "de": r"\b(?:und|sondern|aber|nicht|kein\w*)\b|\. ",
    "es": r"\b(?:y|pero|sino|ni|no|ning[uú]n\w*)\b|\. ",
    "fr": r"\b(?:et|mais|ni|pas|aucun\w*)\b|\. ",
    "it": r"\b(?:e|ma|né|non)\b|\. ",
    "pl": r"\b(?:i|ale|ani|tylko|nie)\b|\. ",
}
# "Es falso que" and "É falso que" take the subjunctive.
_INDICATIVE_FORMS = {
    "es": {"haya": "ha", "hayan": "han", "sea": "es", "sean": "son", "esté": "está", "estén": "están", "vaya": "va"},
    "pt": {"tenha": "tem", "tenham": "têm", "seja": "é", "esteja": "está", "mostre": "mostra", "mostrem": "mostram"},
}
_MIN_CLAIM_WORD_COUNT = 5


def label_headline(title: str, lang: str) -> list[tuple[str, str]]:
    """Return the text and label of the debunk and of the claim in `title`. Either or both may be absent."""
    title = _SITE_NAME.sub("", " ".join(title.split()))
    labelled_texts = []
    if lang in _DEBUNK_PATTERNS and re.search(_DEBUNK_PATTERNS[lang], title):
        labelled_texts.append((title, NON_RUMOUR))
    if claim := _recover_claim(title, lang):
        labelled_texts.append((claim, RUMOUR))
    return labelled_texts


def _recover_claim(title: str, lang: str) -> str | None:
    match = next(filter(None, (re.fullmatch(pattern, title) for pattern in _CLAIM_PATTERNS.get(lang, ()))), None)
    if match is None:
        return None
    claim = "".join(match.groups())
    words = claim.split()
    if len(words) < _MIN_CLAIM_WORD_COUNT or "?" in claim:
        return None
    if lang in _CORRECTION_PATTERNS and re.search(_CORRECTION_PATTERNS[lang], claim):
        return None
    if re.search(_DEBUNK_PATTERNS[lang], claim):
        return None
    indicative_forms = _INDICATIVE_FORMS.get(lang, {})
    claim = " ".join(indicative_forms.get(word, word) for word in words)
    return claim[0].upper() + claim[1:]
