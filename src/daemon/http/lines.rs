//! Reading typed or pasted lines as live entries, and showing beforehand how they are read.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Refusal, json, off_thread};
use super::body::JsonBody;
use crate::action::Action;
use crate::address::{Key, KeyKind};
use crate::config::Settings;
use crate::daemon::Shared;
use crate::daemon::live::{Danger, entry_as, remark};
use crate::engine::ListKind;
use crate::entry::{Conditions, Effect, Entry, Field, FieldSet, Pattern, Reach, Target};
use crate::list::{Item, Problem, ReadOptions, Reader, parse_entries_as};
use crate::live::{LiveEntry, LiveError, MAX_CHANGE_ENTRIES};

const ENTRIES_SHOWN: usize = 8;
const FAULTS_SHOWN: usize = 10;

/// How to read the lines of a request.
pub struct LineReader {
    kind: Option<ListKind>,
    /// The field of lines that name none.
    fields: FieldSet,
    recipient: Option<Key<'static>>,
}

/// The entries of a text, each with the number of its line, and the lines that gave none.
#[derive(Default)]
pub struct Lines {
    pub entries: Vec<(u64, LiveEntry)>,
    pub unusable: Faults,
    /// Titles, directives and the like, which are left out on purpose.
    skipped: Faults,
}

/// The lines with one kind of fault: how many there are, and the first few.
#[derive(Default, Serialize)]
pub struct Faults {
    count: usize,
    first: Vec<Fault>,
}

#[derive(Serialize)]
struct Fault {
    line: u64,
    text: String,
    cause: String,
}

impl Faults {
    fn add(&mut self, line: u64, Problem { text, cause, .. }: Problem) {
        self.count += 1;
        if self.first.len() < FAULTS_SHOWN {
            self.first.push(Fault { line, text, cause });
        }
    }

    /// Fails if any line has this fault, and names the first few.
    pub fn refuse(&self) -> Result<(), Refusal> {
        if self.count == 0 {
            return Ok(());
        }
        let named =
            self.first.iter().map(|it| format!("line {}: {:?}: {}", it.line, it.text, it.cause));
        let rest = (self.count > self.first.len()).then(|| format!("{} lines in all", self.count));
        let all: Vec<_> = named.chain(rest).collect();
        Err(Refusal::bad_request(format!("nothing was changed: {}", all.join("; "))))
    }
}

impl LineReader {
    pub fn new(
        kind: Option<ListKind>,
        field: Option<Field>,
        recipient: Option<&str>,
    ) -> Result<Self, Refusal> {
        let recipient = recipient.map(super::panel::parse_recipient).transpose()?;
        Ok(Self { kind, fields: field.map_or(FieldSet::NONE, FieldSet::of), recipient })
    }

    /// Reads one line as `bloomgate add` reads an argument. Its remark becomes the entries' note.
    pub fn line(&self, line: &str) -> Result<Vec<LiveEntry>, Problem> {
        let entries = parse_entries_as(line, self.fields)?;
        let note = remark(line, self.fields);
        let noted = |entry| LiveEntry { note: note.clone(), ..entry };
        entries.into_iter().map(|entry| self.live_entry(entry, self.kind).map(noted)).collect()
    }

    /// Reads several lines as a list file, and a single one as [`Self::line`] does.
    pub fn text(&self, text: &str) -> Result<Lines, Refusal> {
        let mut lines = Lines::default();
        if !text.trim().contains(['\n', '\r']) {
            match self.line(text.trim()).and_then(|it| self.unambiguous(text.trim(), it)) {
                Ok(entries) => lines.entries.extend(entries.into_iter().map(|entry| (1, entry))),
                Err(problem) => lines.unusable.add(1, problem),
            }
            return Ok(lines);
        }
        // Read it as a block list, in which `OK` still allows, unless allows were asked for.
        let kind = self.kind.filter(|&kind| kind == ListKind::Allow);
        let options = ReadOptions {
            fields: self.fields,
            is_allow_list: kind.is_some(),
            ..Default::default()
        };
        let input = Box::new(Cursor::new(text.to_owned()));
        let mut reader = Reader::new(input, "the text", &options).map_err(Refusal::bad_request)?;
        let (mut expiries, texts) = (HashMap::new(), Vec::from_iter(text.lines()));
        while let Some(batch) = reader.next_batch().map_err(Refusal::bad_request)? {
            batch.parse(&mut |line, item| match item {
                Item::Entry(entry) => match self.live_entry(entry, kind) {
                    Ok(entry) => lines.entries.push((line, entry)),
                    Err(problem) => lines.unusable.add(line, problem),
                },
                Item::Problem(problem) => lines.unusable.add(line, problem),
                Item::Expiry(at) => _ = expiries.insert(line, UNIX_EPOCH + Duration::from_secs(at)),
                Item::Skipped(reason) => {
                    let text = texts.get(line as usize - 1).unwrap_or(&"");
                    lines.skipped.add(line, Problem::unreadable(text, reason.into()));
                }
                Item::Notice(_) | Item::Setting(_) => {}
            });
            if lines.entries.len() > MAX_CHANGE_ENTRIES {
                return Err(LiveError::TooMany { limit: MAX_CHANGE_ENTRIES }.into());
            }
        }
        // A line may hold many entries, and its remark is looked for once.
        for of_line in lines.entries.chunk_by_mut(|one, next| one.0 == next.0) {
            let line = of_line[0].0;
            let note = remark(texts.get(line as usize - 1).unwrap_or(&""), self.fields);
            for (_, entry) in of_line {
                entry.expires = expiries.get(&line).map(|&at| at.into());
                entry.note.clone_from(&note);
            }
        }
        Ok(lines)
    }

    /// Refuses a pasted address that list syntax has made into something else.
    fn unambiguous(&self, line: &str, entries: Vec<LiveEntry>) -> Result<Vec<LiveEntry>, Problem> {
        let is_named = line.ends_with('>') && line.find('<').is_some_and(|at| at > 0);
        let is_wide = |entry: &Entry| {
            entry.field == Field::Sender
                && !matches!(&entry.target, Target::Key(key, _) if key.kind() == KeyKind::Mailbox)
        };
        let cause = match entries.iter().filter_map(|it| it.parsed().ok()).next_back() {
            Some(entry) if is_named && is_wide(&entry) => "a list reads this address as a pattern",
            Some(entry)
                if line.starts_with('!')
                    && entry.effect != Effect::Listed
                    && self.kind == Some(ListKind::Block) =>
            {
                "in a list, a leading ! lifts a block"
            }
            _ => return Ok(entries),
        };
        Err(Problem::unreadable(
            line,
            format!("{cause}; to block just this address, paste it under Overview"),
        ))
    }

    fn live_entry(&self, entry: Entry, kind: Option<ListKind>) -> Result<LiveEntry, Problem> {
        let problem = |cause| Problem::unreadable(&entry.to_string(), cause);
        let recipient = match (&entry.conditions.recipient, &self.recipient) {
            (Some(own), Some(wanted)) if own != wanted => {
                return Err(problem(format!("it names another recipient than {wanted}")));
            }
            (own, wanted) => own.clone().or(wanted.clone()),
        };
        let conditions = Conditions { recipient, ..entry.conditions.clone() };
        entry_as(Entry { conditions, ..entry.clone() }, kind).map_err(|error| match error {
            LiveError::BadEntry(problem) => problem,
            other => problem(other.to_string()),
        })
    }
}

/// What a live entry does to the mail that it matches.
#[derive(Serialize)]
pub struct EntryEffect {
    /// `None` for a `DUNNO` line.
    #[serde(rename = "as")]
    kind: Option<ListKind>,
    /// `None` unless the entry blocks.
    action: Option<Action>,
}

impl EntryEffect {
    pub fn of(entry: &LiveEntry, settings: &Settings) -> Result<Self, LiveError> {
        let usual =
            if entry.is_learned { settings.learn.action } else { settings.live.rules().action };
        let (kind, action) = match entry.parsed()?.effect {
            Effect::Allow => (Some(ListKind::Allow), None),
            Effect::Stop => (None, None),
            Effect::Access(action, _) => (Some(ListKind::Block), Some(action)),
            Effect::Listed | Effect::Block => (Some(ListKind::Block), Some(usual)),
        };
        Ok(Self { kind, action })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PreviewRequest {
    text: String,
    #[serde(rename = "as")]
    kind: Option<ListKind>,
    field: Option<Field>,
    recipient: Option<String>,
}

#[derive(Default, Serialize)]
struct Preview {
    count: usize,
    /// The first few entries.
    entries: Vec<PreviewedEntry>,
    unusable: Faults,
    skipped: Faults,
    dangerous: Faults,
}

#[derive(Serialize)]
struct PreviewedEntry {
    line: u64,
    entry: String,
    reach: String,
    #[serde(flatten)]
    effect: EntryEffect,
}

/// Reads a text as `POST /v1/entries` would, and changes nothing.
pub async fn preview(State(shared): State<Arc<Shared>>, body: JsonBody) -> Answer {
    off_thread(move || {
        let PreviewRequest { text, kind, field, recipient } = body.parse()?;
        let Lines { entries, unusable, skipped } =
            LineReader::new(kind, field, recipient.as_deref())?.text(&text)?;
        let settings = shared.catalog.settings();
        let mut preview = Preview { count: entries.len(), unusable, skipped, ..Preview::default() };
        for (line, stored) in entries {
            let entry = stored.parsed()?;
            if let Some(danger) = Danger::of(&entry, &settings.guard) {
                preview
                    .dangerous
                    .add(line, Problem::unreadable(&stored.entry, format!("it would {danger}")));
            }
            if preview.entries.len() < ENTRIES_SHOWN {
                let (reach, effect) = (reach(&entry), EntryEffect::of(&stored, &settings)?);
                preview.entries.push(PreviewedEntry { line, entry: stored.entry, reach, effect });
            }
        }
        Ok(json(&preview))
    })
    .await
}

/// What an entry matches, in words, since one character can turn an address into a whole domain.
fn reach(entry: &Entry) -> String {
    let values = match &entry.target {
        Target::Key(key, reach) => match (key.kind(), reach) {
            (KeyKind::Mailbox, _) => "this one address",
            (KeyKind::LocalPart, _) => "this user at every domain",
            (KeyKind::Null, _) => "all bounces",
            (KeyKind::Domain, Reach::Both) => "the whole domain, with its subdomains",
            (KeyKind::Domain, Reach::Itself) => "the whole domain, without its subdomains",
            (KeyKind::Domain, Reach::Subdomains) => "all subdomains",
        },
        Target::Network(it) if it.first() == it.last() => "this one IP address",
        Target::Network(_) => "the whole network",
        Target::Pattern(Pattern::Text(_)) if entry.field == Field::Name => "this whole name",
        Target::Pattern(Pattern::Text(_)) => "all that contain this text",
        Target::Pattern(_) => "all that match this pattern",
        Target::Hash(..) => "whatever has this hash",
        Target::Anyone => "everybody",
    };
    format!("{}: {values}", entry.field)
}
