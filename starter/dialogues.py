"""The starter model's training data: random dialogues in the chat template."""

import random
import string
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from starter import phrases

Choice = TypeVar("Choice")

# The starts, middles and ends of invented syllables. A repeated entry is drawn more often.
ONSETS = [*"bcdfghjklmnprstvwyzlmnrst", "ch", "sh", "th", "br", "kr", "st", "ph", "qu", "x"]
VOWELS = [*"aaaeeeiiioouy", "ia", "ie", "ee", "ai", "ou", "oo"]
CODAS = [*"nnrlsmtdk", "ll", "nn", "tt", "ss", "ck", "ng", "h"]

_UNSEEN = {name.lower() for name in phrases.UNSEEN_NAMES}
_NOT_NAMES = {
    word.lower() for word in (*phrases.WORDS, *phrases.STATES, *phrases.SMALL_TALK, *phrases.HELLOS)
}


@dataclass(frozen=True)
class Turn:
    """A user's message and the right reply to it."""

    user: str
    reply: str


@dataclass(frozen=True)
class Dialogue:
    """A whole chat. An empty `system` means that it has no system message."""

    system: str
    turns: list[Turn]

    def pieces(self) -> list[tuple[bytes, bool]]:
        """The text in pieces: prompts, paired with False, and the model's replies, with True."""
        opening = f"System: {self.system}\n\nUser:" if self.system else "User:"
        pieces = [(opening.encode(), False)]
        for turn in self.turns:
            pieces.append((f" {turn.user}\n\nAssistant:".encode(), False))
            pieces.append((f" {turn.reply}\n\nUser:".encode(), True))
        return pieces


def is_held_out(name: str) -> bool:
    """Whether training never sees a name: those of `UNSEEN_NAMES`, and a tenth of all others."""
    return name.lower() in _UNSEEN or zlib.crc32(name.lower().encode()) % 10 == 0


class Writer:
    """A seeded generator of dialogues. With `held_out`, its names are those never trained on."""

    def __init__(self, seed: int, *, held_out: bool = False) -> None:
        self.random = random.Random(seed)
        self.held_out = held_out

    def dialogue(self, most_between: int) -> Dialogue:
        """A chat in which the user gives a name, and asks for it up to `most_between` turns on."""
        turns: list[Turn] = []
        if self.chance(0.2):
            turns.append(self.greeting())
        if self.chance(0.15):
            turns.append(self.aside())
        if self.chance(0.12):
            turns.append(self.question(None))

        name_count = 1  # the user may change their name, and the last one counts
        while name_count < 4 and self.chance(0.3):
            name_count += 1
        for names_left in reversed(range(name_count)):
            name = self.name()
            was_asked = turns and turns[-1].reply in (phrases.GREETING_REPLY, phrases.UNKNOWN_REPLY)
            if was_asked and self.chance(0.3):  # so the name may come alone
                turns.append(Turn(name + self.pick(["", "", "."]), phrases.NAME_REPLY.format(name)))
            else:
                turns.append(self.introduction(name))
            if names_left and self.chance(0.6):  # the name changes before it is asked for
                continue
            between = self.random.randint(0, 1 if names_left else most_between)
            turns += [self.aside() for _ in range(between)]
            turns.append(self.question(name))
            if self.chance(0.1):
                turns += [self.aside() for _ in range(self.random.randint(0, 1))]
                turns.append(self.question(name))
        return Dialogue(self.system(), turns)

    def system(self) -> str:
        """A system message, or usually none. It never changes the right reply."""
        if self.chance(0.88):
            return ""
        opening = self.pick(phrases.SYSTEM_OPENINGS).format(name=self.name())
        return self.pick([opening, opening, f"{opening} {self.sentence()}", self.sentence()])

    def greeting(self) -> Turn:
        text = self.pick(phrases.HELLOS)
        if self.chance(0.25):
            text += self.pick([", ", "! ", " "]) + self.pick(phrases.AFTER_HELLO)
        return Turn(
            self.as_typed(text + self.pick(["", "", "!", "!", ".", "?", "!!", " :)"])),
            phrases.GREETING_REPLY,
        )

    def introduction(self, name: str) -> Turn:
        """A turn in which the user gives their name."""
        text = self.pick(phrases.INTRODUCTIONS)
        if self.chance(0.3):
            text = self.led_by(self.pick([*phrases.HELLOS, *phrases.LEAD_INS]), text)
        if text.endswith("}") and self.chance(0.15):
            text += self.pick([*phrases.AFTER_NAME, *[" and I {words}", ". I {words}"] * 3])
        text = self.as_typed(
            text + self.pick([".", ".", ".", "", "", "", "!", "?"]), may_shout=False
        )
        return Turn(text.format(name, words=self.words(5)), phrases.NAME_REPLY.format(name))

    def question(self, name: str | None) -> Turn:
        """A turn in which the user asks for their name, which they may not have given."""
        text = self.pick(phrases.QUESTIONS)
        if self.chance(0.15):
            text = self.led_by(self.pick(phrases.BEFORE_QUESTION), text)
        text += self.pick(["?", "?", "?", "?", "", "", "", ".", "??", " ?", "?!", ", please?"])
        reply = phrases.RECALL_REPLY.format(name) if name else phrases.UNKNOWN_REPLY
        return Turn(self.as_typed(text), reply)

    def aside(self) -> Turn:
        """A turn that neither gives the name nor asks for it."""
        return self.greeting() if self.chance(0.08) else self.other()

    def other(self) -> Turn:
        """A turn that the model cannot answer: small talk, random characters or sentences."""
        kind = self.random.random()
        if kind < 0.14:
            text = self.as_typed(self.pick(phrases.SMALL_TALK) + self.pick(["", "?", ".", "!"]))
        elif kind < 0.21:
            text = self.pick(["I'm ", "I am "]) + self.pick(phrases.STATES)
            text = self.as_typed(text + self.pick(["", "", ".", "!", ", thanks", " today"]))
        elif kind < 0.29:
            text = self.characters(
                string.ascii_letters + string.digits + string.punctuation + " " * 9, 40
            )
        elif kind < 0.33:
            text = self.characters(phrases.CHINESE, 12) + self.pick(["", "。", "\uff1f"])
        elif kind < 0.35:
            text = self.characters(phrases.OTHER_LETTERS + "aeinst   ", 16)
        elif kind < 0.40:
            text = self.pick([" ", " ", "\n"]).join(
                self.sentence() for _ in range(self.random.randint(2, 5))
            )
        else:
            text = self.sentence()
        return Turn(text, phrases.OTHER_REPLY)

    def sentence(self) -> str:
        if self.chance(0.3):
            text = f"{self.word()} {self.words(8)}".capitalize()
        else:
            opening = self.pick(phrases.OPENINGS)
            text = opening.format(self.words(5), name=self.name(), word=self.word())
        if self.chance(0.06):
            text = self.led_by(self.pick([*phrases.HELLOS, *phrases.LEAD_INS]), text)
        return self.as_typed(text + self.pick([".", ".", "?", "?", "!", "", ""]))

    def words(self, most: int) -> str:
        return " ".join(self.word() for _ in range(self.random.randint(1, most)))

    def word(self) -> str:
        return self.pick(phrases.WORDS) if self.chance(0.85) else self.syllables()

    def characters(self, alphabet: str, most: int) -> str:
        count = self.random.randint(1, most)
        return "".join(self.random.choices(alphabet, k=count)).strip() or "?"

    def name(self) -> str:
        """A name as a user would type it: most are invented, so that none can be memorised."""
        while True:
            kind = self.random.random()
            if kind < 0.1:
                name = self.pick(phrases.NAMES)
            elif kind < 0.2:
                first, second = self.pick(phrases.NAMES), self.pick(phrases.NAMES)
                name = first[: self.random.randint(1, 6)] + second[self.random.randint(1, 4) :]
            elif kind < 0.7:
                name = self.syllables()
            else:
                length = self.random.randint(2, 12)
                name = "".join(self.random.choices(string.ascii_lowercase, k=length))
            usable = 2 <= len(name) <= 12 and name.lower() not in _NOT_NAMES
            if usable and is_held_out(name) == self.held_out:
                return name.capitalize() if self.chance(0.75) else name.lower()

    def syllables(self) -> str:
        """An invented word that can be pronounced."""
        text = ""
        for index in range(self.pick([1, 2, 2, 2, 3, 3, 4])):
            if index or self.chance(0.75):
                text += self.pick(ONSETS)
            text += self.pick(VOWELS)
            if self.chance(0.35):
                text += self.pick(CODAS)
        return text

    def led_by(self, lead: str, text: str) -> str:
        """The text after an opening word, such as a greeting."""
        separator = self.pick([", ", ", ", ", ", " ", "! ", ". "])
        if separator in (", ", " ") and not text.startswith(("I ", "I'")):
            text = text[0].lower() + text[1:]
        return lead + separator + text

    def as_typed(self, text: str, *, may_shout: bool = True) -> str:
        """The text as a user might type it: in lower case or capitals, or other apostrophes."""
        text = text.replace("'", self.pick(["'", "'", "'", "'", "\u2019", ""]))
        if self.chance(0.35):
            return text.lower()
        return text.upper() if may_shout and self.chance(0.03) else text

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return self.random.choice(choices)
