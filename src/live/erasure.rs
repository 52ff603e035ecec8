//! Forgetting an address. An erasure is a row like a removal, whose key holds only hashes of the
//! address. As a row, it reaches nodes that were away, and keeps old copies of the address out for
//! good.

use std::collections::HashMap;
use std::ops::Range;

use data_encoding::BASE64URL_NOPAD;
use regex::bytes::Regex;

use super::history::HistoryStep;
use super::row::{ERASURE_PREFIX, Row};
use super::state::{HISTORY, ROWS, State};
use super::{Timestamp, View};
use crate::address::{Fingerprint, HashKind, Key, mentions};

/// Takes the place of the address in the note, reply or author of an entry that stays.
const PLACEHOLDER: &str = "(forgotten)";
/// A text that holds one of these may name a file.
const SIGNS_OF_FILE_NAME: [&str; 5] = ["/", ".eml", ".msg", ".mbox", ".txt"];
/// How many starts of a local part, and how many ends of a domain, are tried in a file's name.
const MAX_CUTS: usize = 8;
/// How many folders may stand between a domain's folder and a user's, as in `example.org/a/n/n/ann`.
const MAX_HASH_FOLDERS: usize = 3;
/// The hashes by which an entry may name an address.
const HASH_KINDS: [HashKind; 2] = [HashKind::Sha256, HashKind::Sha1];

/// Places in a text, each with the fingerprint of a mailbox that it may stand for.
type Mentions = Vec<(Range<usize>, Fingerprint)>;

/// The forgotten addresses, by their hashes.
#[derive(Clone, Debug, Default)]
pub struct Erasures {
    /// When each address was last forgotten.
    times: HashMap<Fingerprint, Timestamp>,
    /// The time of the last erasure. Text that was written later need not be searched.
    latest: Option<Timestamp>,
    /// Only for [`Self::of`], where the mailbox is known. Every text that names it matches both.
    prefilter: Option<[Regex; 2]>,
}

impl FromIterator<Row> for Erasures {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|row| _ = all.add(&row));
        all
    }
}

impl Erasures {
    /// A set that holds only this mailbox, and matches text of any age.
    pub fn of(mailbox: &Key) -> Self {
        let set = Self::from_iter([erasure(mailbox, &[], Timestamp::LAST, "")]);
        Self { prefilter: Some(prefilter(mailbox)), ..set }
    }

    /// A quick test of any bytes. False means that no text among them names a forgotten address.
    pub fn may_be_in(&self, bytes: &[u8]) -> bool {
        self.prefilter.iter().flatten().all(|regex| regex.is_match(bytes))
    }

    /// Whether this is the hash of a forgotten address.
    pub fn contains(&self, hash: Fingerprint) -> bool {
        self.times.contains_key(&hash)
    }

    /// Whether some address besides those in `own` was forgotten since the set was `earlier`.
    /// `related` are the other hashes that came with the erasure of `own`.
    pub fn has_grown_beyond(&self, earlier: &Self, own: &Self, related: &[u64]) -> bool {
        self.times.iter().any(|(hash, at)| {
            earlier.times.get(hash) != Some(at)
                && !own.contains(*hash)
                && !related.contains(&hash.0)
        })
    }

    /// The stored rows that pass [`Self::may_be_in`]. The others are not parsed.
    pub(super) fn candidate_rows<'a>(&'a self, state: &'a State) -> impl Iterator<Item = Row> {
        state.maps[ROWS].scan("", |key, value| {
            let may_name = self.may_be_in(key.as_bytes()) || self.may_be_in(value.as_bytes());
            may_name.then(|| Row::from_parts(key, value))?
        })
    }

    /// The live and learned entries, present or past, that name a forgotten address.
    pub fn entries_in(&self, view: &View) -> Vec<String> {
        let steps = view.state.maps[HISTORY].scan("", |_, value| {
            self.may_be_in(value.as_bytes()).then(|| HistoryStep::parse(value))?
        });
        let present = self.candidate_rows(&view.state).filter_map(|row| row.line());
        let past = steps.map(|step| step.into_event().entry);
        present.chain(past).filter(|line| self.are_named_in(line)).collect()
    }

    pub fn latest(&self) -> Option<Timestamp> {
        self.latest
    }

    /// A checksum of the set. It changes with every erasure, and is 0 if there is none.
    pub(super) fn version(&self) -> u64 {
        self.times.iter().fold(0, |sum, (hash, at)| sum.wrapping_add(hash.0 ^ at.millis()))
    }

    /// Adds the erasure in this row. Returns whether it is new.
    pub(super) fn add(&mut self, row: &Row) -> bool {
        let hashes = row.key.strip_prefix(ERASURE_PREFIX).unwrap_or_default();
        let hashes = BASE64URL_NOPAD.decode(hashes.as_bytes()).unwrap_or_default();
        let mut is_new = false;
        for hash in hashes.as_chunks().0 {
            let at = self.times.entry(Fingerprint(u64::from_be_bytes(*hash))).or_default();
            is_new |= *at < row.stamp;
            *at = row.stamp.max(*at);
        }
        self.latest = self.latest.max(Some(row.stamp));
        is_new
    }

    /// Finds the addresses in `text` that were forgotten after it was written, each with the time
    /// of its erasure. `search` tells where the text names addresses.
    fn find(
        &self,
        text: &str,
        written: Timestamp,
        search: fn(&str) -> Mentions,
    ) -> impl Iterator<Item = (Range<usize>, Timestamp)> {
        let may_name = self.latest >= Some(written) && self.may_be_in(text.as_bytes());
        let found = if may_name { search(text) } else { Vec::new() };
        let erased =
            found.into_iter().filter_map(|(place, hash)| Some((place, *self.times.get(&hash)?)));
        erased.filter(move |(_, erased)| written <= *erased)
    }

    /// When an address in `text` was last forgotten, if that was after it was written.
    pub fn erased_since(&self, text: &str, written: Timestamp) -> Option<Timestamp> {
        self.find(text, written, mentions).map(|(_, erased)| erased).max()
    }

    /// Whether `hash` was given as `related` to an erasure at or after `written`.
    pub fn has_erased_related(&self, hash: u64, written: Timestamp) -> bool {
        self.times.get(&Fingerprint(hash)).is_some_and(|erased| written <= *erased)
    }

    /// Whether the text names a forgotten address at all.
    pub fn are_named_in(&self, text: &str) -> bool {
        self.erased_since(text, Timestamp::FIRST).is_some()
    }

    /// Replaces the addresses that were forgotten after `text` was written with a placeholder.
    pub(super) fn redact(&self, text: &mut String, written: Timestamp) {
        self.redact_found(text, written, mentions);
    }

    fn redact_found(&self, text: &mut String, written: Timestamp, search: fn(&str) -> Mentions) {
        loop {
            let Some((place, _)) = self.find(text, written, search).next() else { return };
            text.replace_range(place, PLACEHOLDER);
        }
    }

    /// Redacts a row. Returns `None` if its entry is about a forgotten address.
    pub(super) fn censor(&self, mut row: Row) -> Option<Row> {
        let written = row.written();
        if self.erased_since(&row.key, written).is_some() {
            return None;
        }
        // The note of a learned entry names the file of its report, whatever that is called.
        let is_learned = row.is_learned();
        for text in row.texts_mut() {
            self.redact(text, written);
            if is_learned || SIGNS_OF_FILE_NAME.iter().any(|sign| text.contains(sign)) {
                self.redact_found(text, written, mentions_in_file_names);
            }
        }
        Some(row)
    }
}

/// Two regexes, for the mailbox's local part and its domain, that all its spellings match. Each
/// also matches the mailbox's hashes.
///
/// Tags, SRS, BATV and VERP only add text around the local part and the domain. Escapes, Gmail's
/// dots and invisible marks add text within them, but never an ASCII letter or digit.
fn prefilter(mailbox: &Key) -> [Regex; 2] {
    let letters_of = |text: &str| {
        let letters = text.chars().filter(char::is_ascii_alphanumeric).take(32);
        let letters = letters.map(|letter| match letter {
            // The Kelvin sign and the dotted capital I fold to ASCII.
            'k' => r"(?:k|\xe2\x84\xaa)".into(),
            'i' => r"(?:i|\xc4\xb0)".into(),
            _ => letter.to_string(),
        });
        letters.collect::<Vec<_>>().join("[^0-9a-z]*")
    };
    let (local, domain) = mailbox.as_str().rsplit_once('@').unwrap_or_default();
    // An accented letter may be spelled as an ASCII letter and an accent, so only a run without one
    // is certain.
    let ascii_runs = local.split(|letter: char| !letter.is_ascii());
    let local = letters_of(ascii_runs.max_by_key(|run| run.len()).unwrap_or_default());
    // Gmail is also googlemail.com. Any domain can be spelled in letters beyond ASCII.
    let domain = letters_of(if domain == "gmail.com" { "mail.com" } else { domain });
    let [sha256, sha1] = HASH_KINDS.map(|kind| mailbox.digest(kind).fingerprint());
    [local, domain + r"|[\x80-\xff]"]
        .map(|part| Regex::new(&format!("(?i-u){part}|{sha256}|{sha1}")).expect("it is valid"))
}

/// Finds the mailboxes that a file's name or path may stand for: `spam_ann@example.org.eml`, or
/// `example.org/ann/cur`. Nothing marks where an address begins and ends there, so every cut at
/// punctuation is tried. That is too loose for entries, but right for a note.
fn mentions_in_file_names(text: &str) -> Mentions {
    const CUTS: [char; 3] = ['.', '-', '_'];
    let is_outside = |c: char| !c.is_alphanumeric() && !"._-+='".contains(c);
    let mut found = Vec::new();
    let mut add = |place: Range<usize>, local: &str, domain: &str| {
        if !local.is_empty() && domain.contains('.') {
            let mailboxes = mentions(&format!("{local}@{domain}"));
            found.extend(mailboxes.into_iter().map(|(_, hash)| (place.clone(), hash)));
        }
    };
    for (at, sign) in ["@", "%40", "_at_"].into_iter().flat_map(|sign| text.match_indices(sign)) {
        let after_sign = at + sign.len();
        let before = text[..at].rsplit(is_outside).next().unwrap_or_default();
        let after = text[after_sign..].split(is_outside).next().unwrap_or_default();
        let starts = before.rmatch_indices(CUTS).take(MAX_CUTS).map(|(cut, _)| cut + 1);
        for local in [0].into_iter().chain(starts).map(|start| &before[start..]) {
            let ends = after.match_indices(CUTS).take(MAX_CUTS).map(|(cut, _)| cut);
            for end in ends.chain([after.len()]) {
                add(at - local.len()..after_sign + end, local, &after[..end]);
            }
        }
    }
    for (slash, _) in text.match_indices('/') {
        let domain = text[..slash].rsplit(is_outside).next().unwrap_or_default();
        let mut start = slash + 1;
        for folder in text[start..].split('/').take(MAX_HASH_FOLDERS + 1) {
            let user = folder.split(is_outside).next().unwrap_or_default();
            // A date or an extension may follow the user's name.
            let ends = user.match_indices(CUTS).take(MAX_CUTS).map(|(cut, _)| cut);
            for end in ends.chain([user.len()]) {
                add(slash - domain.len()..start + end, &user[..end], domain);
            }
            if folder.len() > 2 {
                break;
            }
            start += folder.len() + 1;
        }
    }
    found
}

/// The row that erases this mailbox.
pub(super) fn erasure(mailbox: &Key, related: &[u64], stamp: Timestamp, by: &str) -> Row {
    let hashes = HASH_KINDS.map(|kind| mailbox.digest(kind).fingerprint());
    let hashes = hashes.iter().map(|hash| &hash.0).chain(related);
    let hashes = BASE64URL_NOPAD.encode(&Vec::from_iter(hashes.flat_map(|it| it.to_be_bytes())));
    Row {
        needed_until: Timestamp::LAST,
        ..Row::removal(ERASURE_PREFIX.to_owned() + &hashes, by, stamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefilter_passes_every_spelling_and_few_other_texts() {
        let key = Key::parse("kai@site.test").unwrap();
        let [sha256, sha1] = HASH_KINDS.map(|kind| key.digest(kind).to_string().to_uppercase());
        let of_kai = [
            "Kai <KAI+shop@Site.test.>",
            r"/^k\ai@site\.test$/",
            "\"k\u{200b}ai\"@site.test",
            "\u{212a}ai@ｓｉｔｅ.test",
            "SRS0=h=t=site.test=kai@forwarder.test",
            "prvs=0123abcdef=kai@site.test",
            "bounce-7-kai=site.test@lists.test",
            "?u=kai%40site.test",
            &sha256,
            &sha256[..16],
            &sha1,
        ];
        let others = [
            ("jdoe@gmail.com", "J.D.oe@googlemail.com"),
            ("jürgen@bücher.test", "JÜRGEN@xn--bcher-kva.test"),
            ("иван@bücher.test", "ИВАН@Bücher.test"),
            ("\"a b\"@site.test", "from \"a b\"@site.test"),
        ];
        for (address, text) in of_kai.map(|text| (key.as_str(), text)).into_iter().chain(others) {
            assert!(Erasures::of(&Key::parse(address).unwrap()).are_named_in(text), "{text}");
        }
        let own = Erasures::of(&key);
        assert!(!own.may_be_in(b"bob@site.test") && !own.may_be_in(b"kai@other.test"));
    }

    #[test]
    fn an_address_is_found_in_the_name_of_a_file() {
        let own = Erasures::of(&Key::parse("ann@site.test").unwrap());
        for (name, expected) in [
            ("from Ann@site.test.eml", "from (forgotten).eml"),
            ("2027-01-02_ann+x@site.test-1.eml:3", "2027-01-02_(forgotten)-1.eml:3"),
            ("spam.ann_at_site.test", "spam.(forgotten)"),
            ("/vmail/site.test/ann/cur/1.mx", "/vmail/(forgotten)/cur/1.mx"),
            ("/vmail/site.test/a/n/n/ann-2027.01/new", "/vmail/(forgotten)-2027.01/new"),
            ("site.test/anna/joann@site.test.eml", "site.test/anna/joann@site.test.eml"),
        ] {
            let mut text = name.to_owned();
            own.redact_found(&mut text, Timestamp::FIRST, mentions_in_file_names);
            assert_eq!(text, expected);
        }
    }
}
