//! Text as a reader sees it: without case, blanks, accents and invisible characters, and with
//! look-alikes of ASCII letters replaced.
//!
//! The skeletons of UTS 39 are used only for characters outside ASCII. Taken whole, they would make
//! "modem" of "modern", and "Lan" of "Ian".

use icu_properties::props::{DefaultIgnorableCodePoint, LineBreak};
use icu_properties::{CodePointMapData, CodePointSetData};
use smallvec::SmallVec;
use unicode_normalization::char::{decompose_compatible, is_combining_mark};

/// Whether case is folded before or after look-alikes are replaced. Both are needed: by its case
/// the Greek `Ν` is `ν`, which looks like `v`, but by its shape it is `N`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    CaseFirst,
    ShapeFirst,
}

/// The kind of boundary before a character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boundary {
    /// The character is a mark, or a later part of a syllable.
    InsideLetter,
    InsideWord,
    /// A word may begin or end here.
    Edge,
    /// A blank between two letters of a script that keeps words apart.
    Gap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Letter,
    Digit,
    /// Punctuation, symbols, and the letters of scripts that join words without blanks.
    Other,
}

/// A text in the form in which it is compared.
pub struct Skeleton {
    pub text: String,
    /// For each byte of `text` and for its end: the boundary there, and the offset in the original.
    pub places: Vec<(Boundary, usize)>,
}

/// The one or two skeletons of a text. Texts look alike if they have a skeleton in common.
pub fn skeletons(text: &str) -> SmallVec<[Skeleton; 2]> {
    let mut both = SmallVec::<[Skeleton; 2]>::new();
    both.push(Builder::run(text, Order::CaseFirst));
    let is_disguise = |pair: &[u8]| disguised(pair[1].into(), pair[0].into()).is_some();
    if !text.is_ascii() || text.as_bytes().windows(2).any(is_disguise) {
        let second = Builder::run(text, Order::ShapeFirst);
        if second.text != both[0].text {
            both.push(second);
        }
    }
    both
}

/// The letter that an ASCII character passes for inside a word, as in "PayPaI" and "J0hn".
fn disguised(c: char, previous: char) -> Option<char> {
    match c {
        'I' | '1' if previous.is_ascii_lowercase() => Some('l'),
        '0' if previous.is_ascii_alphabetic() => Some('o'),
        _ => None,
    }
}

struct Builder {
    skeleton: Skeleton,
    order: Order,
    /// The last character that was kept, in its own case.
    previous: (char, Kind),
    /// The boundary that the characters dropped since then make.
    boundary: Boundary,
    offset: usize,
}

impl Builder {
    fn run(text: &str, order: Order) -> Skeleton {
        let (letters, places) =
            (String::with_capacity(text.len()), Vec::with_capacity(text.len() + 1));
        let skeleton = Skeleton { text: letters, places };
        let mut it = Self {
            skeleton,
            order,
            previous: (' ', Kind::Other),
            boundary: Boundary::Edge,
            offset: 0,
        };
        for (offset, c) in text.char_indices() {
            it.offset = offset;
            it.character(c);
        }
        it.skeleton.places.push((Boundary::Edge, text.len()));
        it.skeleton
    }

    fn character(&mut self, c: char) {
        const BLANK_BRAILLE: char = '\u{2800}';
        const SOFT_HYPHEN: char = '\u{ad}';
        match c {
            '!'..='~' => self.ascii(c),
            SOFT_HYPHEN => {}
            _ if c.is_whitespace() || c == BLANK_BRAILLE => self.boundary = Boundary::Gap,
            _ if c.is_control()
                || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c) =>
            {
                self.boundary = self.boundary.max(Boundary::Edge);
            }
            // Decomposed, these would become letters of the word before them.
            '™' | '℠' => self.push(c, Kind::Other),
            _ => decompose_compatible(c, |part| self.part(part)),
        }
    }

    /// Adds one character of a decomposition.
    fn part(&mut self, c: char) {
        if is_combining_mark(c) {
            // In the scripts of India, Thailand and Japan a mark makes another word.
            if !is_accent(c) && !self.previous.0.is_ascii() {
                self.write(c, Boundary::InsideLetter);
            }
        } else if self.order == Order::CaseFirst {
            without_case(c).for_each(|c| self.shape(c));
        } else {
            self.shape(c);
        }
    }

    /// Adds a character, as the ASCII that it looks like if there is any.
    fn shape(&mut self, c: char) {
        const ARABIC_STRETCH: char = '\u{640}';
        match c {
            ' ' => self.boundary = Boundary::Gap,
            ARABIC_STRETCH => {}
            _ if c.is_ascii() => self.ascii(c),
            _ => match look_alike(c) {
                Some(text) => text.chars().for_each(|c| self.ascii(c)),
                None => self.push(c, kind_outside_ascii(c)),
            },
        }
    }

    fn ascii(&mut self, c: char) {
        let may_be_disguised = self.order == Order::ShapeFirst && self.boundary != Boundary::Gap;
        let c = disguised(c, self.previous.0).filter(|_| may_be_disguised).unwrap_or(c);
        let kind = match c {
            'a'..='z' | 'A'..='Z' => Kind::Letter,
            '0'..='9' => Kind::Digit,
            _ => Kind::Other,
        };
        self.push(c, kind);
    }

    fn push(&mut self, c: char, kind: Kind) {
        let boundary = match std::mem::replace(&mut self.boundary, Boundary::InsideWord) {
            // The vowel and the last consonant of a Korean syllable.
            _ if ('\u{1160}'..='\u{11ff}').contains(&c) => Boundary::InsideLetter,
            _ if kind == Kind::Other || kind != self.previous.1 => Boundary::Edge,
            boundary => boundary,
        };
        self.previous = (c, kind);
        if c.is_ascii() {
            return self.write(c.to_ascii_lowercase(), boundary);
        }
        for (index, c) in without_case(c).enumerate() {
            self.write(c, if index == 0 { boundary } else { Boundary::InsideWord });
        }
    }

    fn write(&mut self, c: char, boundary: Boundary) {
        let Skeleton { text, places } = &mut self.skeleton;
        text.push(c);
        places.push((boundary, self.offset));
        places.resize(text.len(), (Boundary::InsideWord, self.offset));
    }
}

/// Folds a character's case by way of its capital, so that `ß` becomes `ss` and `ς` becomes `σ`.
fn without_case(c: char) -> impl Iterator<Item = char> {
    c.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// Whether a mark can be dropped: one that all alphabets share, or an optional vowel sign of Hebrew
/// or Arabic.
fn is_accent(mark: char) -> bool {
    matches!(mark, '\u{300}'..='\u{6ff}' | '\u{1ab0}'..='\u{1aff}' | '\u{1dc0}'..='\u{20ff}' | '\u{fe20}'..='\u{fe2f}')
}

fn kind_outside_ascii(c: char) -> Kind {
    use LineBreak as Break;
    match CodePointMapData::<Break>::new().get(c) {
        Break::Ideographic | Break::ConditionalJapaneseStarter | Break::ComplexContext => {
            Kind::Other
        }
        Break::JL | Break::JV | Break::JT | Break::Nonstarter => Kind::Other,
        _ if c.is_alphabetic() => Kind::Letter,
        _ if c.is_numeric() => Kind::Digit,
        _ => Kind::Other,
    }
}

/// The ASCII that a character outside it looks like.
fn look_alike(c: char) -> Option<String> {
    const SMALL_CAPITALS: &str = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ";
    let letter = |index: u32| char::from_u32(u32::from('a') + index).map(String::from);
    match c {
        // Several Hebrew and Arabic letters would become the same stroke or ring.
        '\u{590}'..='\u{8ff}' => return None,
        // UTS 39 lacks these.
        '🅐'..='🅩' => return letter(u32::from(c) - u32::from('🅐')),
        '🅰'..='🆉' => return letter(u32::from(c) - u32::from('🅰')),
        _ => {}
    }
    if let Some(index) = SMALL_CAPITALS.chars().position(|capital| capital == c) {
        return letter(index as u32);
    }
    let mut bytes = [0; 4];
    let skeleton = unicode_security::skeleton(c.encode_utf8(&mut bytes));
    let text: String = skeleton.filter(|&c| !is_combining_mark(c)).collect();
    let ascii = match text.as_bytes() {
        b"l" if c.is_uppercase() => "I",
        b"rn" => "m",
        b"''" => "\"",
        b"ae" | b"AE" | b"oe" | b"OE" => &text,
        [byte] if byte.is_ascii_alphabetic() => &text,
        [byte] if byte.is_ascii_punctuation() && (*byte == b'\'' || !c.is_alphabetic()) => &text,
        _ => return None,
    };
    Some(ascii.to_owned())
}
