"""Tells whether texts need an English model, a Chinese one or a multilingual one."""

from collections.abc import Sequence

ENGLISH, CHINESE, OTHER = "English text", "Chinese text", "text in other or several languages"

# Short texts are often taken for a close relative: Nigerian Pidgin for English, and Wu or Cantonese for Mandarin.
_BY_CODE = {"en": ENGLISH, "pcm": ENGLISH, "zh": CHINESE, "wuu": CHINESE, "yue": CHINESE}
_SURE = 0.5  # at this probability, 3% of WNUT's English tweets are taken for another language, and less of other data
_MOST_FOREIGN = 0.1
_CHARACTERS_READ = 500


def language_of(texts: Sequence[str]) -> str:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # here, since few commands need it

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    texts = [text[:_CHARACTERS_READ] for text in texts]
    language = _BY_CODE.get(identifier.classify(" ".join(texts))[0], OTHER)
    guesses = map(identifier.classify, texts)
    foreign = sum(probability >= _SURE and _BY_CODE.get(code) != language for code, probability in guesses)
    return OTHER if foreign > _MOST_FOREIGN * len(texts) else language
