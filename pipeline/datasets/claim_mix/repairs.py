"""Undoes the damage that a collection's own preprocessing did to its texts. Repairs apply to every split."""

import re

_MOJIBAKE = re.compile("[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
_LOST_CHARACTERS = re.compile(r"\?{2,}|(?<!\S)\?(?=\w)|\ufffd_?")
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_WEIBO_MARKUP = re.compile(r"\[\w{1,8}\]|\S{1,20}的(?:秒拍|微博)视频|O?网页链接|转发微博|回复(?=@)|//(?=@)")
_TOKENIZED_LINK = re.compile(r"(?:https? ?:// ?|www \. |\bt \. (?=me\b))[\w-]+(?: ?[./?=&_%-]+ ?[\w-]+)*(?: /)?")
_TOKEN_SPACING = re.compile(r" (?=[.,!?:;%)]|n't\b|['’](?:s|re|ve|ll|d|m|t)\b)|(?<=[($@#]) ")


def repair_mojibake(text: str) -> str:
    """Decode UTF-8 that was read as Latin-1 or Windows-1252."""
    text = _MOJIBAKE.sub(lambda match: match[0].encode("latin-1").decode("utf-8", "ignore"), text)
    return re.sub("â€(?:TM|™)", "'", text)


def repair_checkthat_post(text: str) -> str:
    return repair_mojibake(text.rstrip().removesuffix("None"))


def remove_lost_characters(text: str) -> str:
    """Remove the question marks that a spreadsheet substituted for emoji and quotes."""
    return _LOST_CHARACTERS.sub("", text)


def repair_benchmark_tweet(text: str) -> str:
    """Decode XLM-T's literal escapes, and remove its CSV quoting and its placeholder for links."""
    text = _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text).strip()
    if text.startswith('"') and text.endswith('"'):
        text = text[1:-1]
    return re.sub(r"https?\b(?!:)", " ", re.sub(r'\\?"+', '"', text))


def remove_weibo_markup(text: str) -> str:
    """Remove emoticon codes, the captions of video links, and repost markers."""
    return _WEIBO_MARKUP.sub(" ", text)


def detokenize_text(text: str) -> str:
    """Remove the spaces that a tokenizer put around punctuation, and the links that it split."""
    return _TOKEN_SPACING.sub("", _TOKENIZED_LINK.sub(" ", text)).replace(" - ", "-").replace('" "', '"')
