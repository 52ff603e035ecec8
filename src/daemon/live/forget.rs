//! Forgetting an address, and finding where it still stands.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, thread};

use serde::{Deserialize, Serialize};

use crate::address::{HashKind, Key, KeyKind};
use crate::catalog::Catalog;
use crate::config::{LIVE_LIST, Settings, Source};
use crate::engine::entry_key;
use crate::entry::{Effect, Entry, Target};
use crate::history::{Archive, History, IsErased, ListTable, StoredItem};
use crate::index::{IndexError, Record, Table, is_index};
use crate::list::{MAX_LINE_BYTES, decompressed, files, parse_entry};
use crate::live::{Erasures, LEARNED_LIST, Live, LiveError, View};
use crate::parallel::{self, lock};
use crate::text::{decoded, lossy};
use crate::verdict::EntryKey;

/// The most lines that are named for one index or file.
const MAX_PLACES: usize = 100;
/// A thread searches about this much of a file at a time.
const CHUNK_BYTES: u64 = 1 << 20;
const FOLLOW_PERIOD: Duration = Duration::from_millis(500);
/// The pause after a failed erasure of hits. It is long, since each attempt reads all stored hits.
const RETRY_PERIOD: Duration = Duration::from_secs(30);

/// The result of `forget`: what was removed, and where the address may remain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forgotten {
    /// The live entries that went with the address.
    pub removed: Vec<String>,
    /// Lines of lists, which bloomgate never edits.
    pub still_listed: Vec<Place>,
    /// Sentences on logs and other copies that may still hold it.
    pub elsewhere: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub list: Arc<str>,
    pub source: Arc<str>,
    pub line: u64,
}

pub fn parse_mailbox(text: &str) -> Result<Key<'static>, LiveError> {
    let bare = text.trim().strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    let key =
        Key::parse(bare.unwrap_or(text.trim())).ok().filter(|key| key.kind() == KeyKind::Mailbox);
    let cause = "only a whole address can be forgotten, such as ann@example.org";
    key.map(Key::into_owned).ok_or_else(|| LiveError::bad_entry(text, cause))
}

/// Erases the mailbox from the live entries and the history, and tells where it may remain.
pub fn forget(
    mailbox: &Key,
    by: &str,
    live: &Live,
    history: &History,
    settings: &Settings,
    catalog: Option<&Catalog>,
) -> Result<Forgotten, LiveError> {
    let (own, view) = (Erasures::of(mailbox), live.view()?);
    let mut search = Search { own: &own, keys: BTreeSet::new(), places: BTreeSet::new() };
    let mut elsewhere = search.in_lists(settings, catalog);
    search.in_live_entries(&view);
    search.in_history(mailbox, settings);
    let related = Vec::from_iter(search.keys.iter().map(|key| key.0));

    // If the hits are clear of all earlier erasures, only this mailbox has to be looked for.
    let is_caught_up = erase_hits(live, history).is_ok();
    let removed = live.forget(mailbox, &related, by)?;
    live.propagate_erasures(|now| {
        let has_others =
            !is_caught_up || now.erasures().has_grown_beyond(view.erasures(), &own, &related);
        history.erase(&erased_in(now), &|bytes| has_others || own.may_be_in(bytes)).map(drop)
    })?;

    elsewhere.push(
        "The daemon's log (`journalctl -u bloomgate`, or wherever its standard error goes), the \
         mail server's log and earlier backups may still hold the address."
            .into(),
    );
    elsewhere.extend(settings.live_options().fleet.map(|_| {
        "The files of the fleet's server hold it until its next BGSAVE or BGREWRITEAOF. Other \
         nodes erase it as soon as they reach the server; their lists and logs were not searched."
            .into()
    }));
    Ok(Forgotten { removed, still_listed: search.places.into_iter().collect(), elsewhere })
}

fn erased_in(view: View) -> Box<IsErased<'static>> {
    Box::new(move |item| match item {
        StoredItem::Text(text, at) => view.erasures().erased_since(text, at.into()).is_some(),
        StoredItem::LiveEntry(entry) => view.is_erased_entry(entry),
        StoredItem::Count(key, at) => view.erasures().has_erased_related(key.0, at.into()),
    })
}

/// Takes every forgotten address out of the stored hits. It is quick unless there is a new erasure.
fn erase_hits(live: &Live, history: &History) -> Result<(), LiveError> {
    live.propagate_erasures(|view| history.erase(&erased_in(view), &|_| true).map(drop))
}

/// Keeps forgotten addresses out of the stored hits until the process ends. It covers erasures from
/// other nodes, interrupted ones, and hits that other nodes send later.
pub(super) fn follow_erasures(live: Arc<Live>, history: Arc<History>) -> io::Result<()> {
    let for_filter = live.clone();
    history.set_erasure_filter(Box::new(move || {
        for_filter.view().ok().filter(|view| view.erasures().latest().is_some()).map(erased_in)
    }));
    let follow = move || loop {
        match erase_hits(&live, &history) {
            Err(error @ LiveError::PartlyForgotten(_)) => {
                tracing::error!("{error}");
                thread::sleep(RETRY_PERIOD);
            }
            // Other errors are the store's, which logs them itself.
            _ => thread::sleep(FOLLOW_PERIOD),
        }
    };
    thread::Builder::new().name("live-erasures".into()).spawn(follow).map(drop)
}

/// Collects what names one mailbox.
struct Search<'a> {
    own: &'a Erasures,
    /// The keys under which the history may count an entry, present or past, that names the
    /// mailbox. Other nodes learn only hashes, so they could not find these themselves.
    keys: BTreeSet<EntryKey>,
    places: BTreeSet<Place>,
}

fn key_of(list: &str, line: &str) -> Option<EntryKey> {
    Some(entry_key(list, &parse_entry(line).ok()?))
}

impl Search<'_> {
    fn in_live_entries(&mut self, view: &View) {
        for line in self.own.entries_in(view) {
            self.keys.extend([LIVE_LIST, LEARNED_LIST].iter().filter_map(|it| key_of(it, &line)));
        }
    }

    /// A damaged history is passed over, so that the address is still erased elsewhere.
    fn in_history(&mut self, mailbox: &Key, settings: &Settings) {
        let Ok(archive) = Archive::open(&settings.state_dir, Duration::MAX) else { return };
        let own = self.own;
        self.keys.extend(
            archive.cited_entries(&|bytes| own.may_be_in(bytes), &|text| own.are_named_in(text)),
        );
        // A line that has left its list, and whose hits have expired, can only be guessed.
        let hashes = [HashKind::Sha256, HashKind::Sha1, HashKind::Fingerprint]
            .map(|kind| mailbox.digest(kind).to_string());
        let lines = [&hashes[..], &[mailbox.to_string(), format!("link:{mailbox}")]].concat();
        let lists = settings.lists.iter().map(|list| &*list.rules.name);
        let guesses: Vec<_> = (lists.chain([LIVE_LIST, LEARNED_LIST]))
            .flat_map(|list| lines.iter().filter_map(move |line| key_of(list, line)))
            .collect();
        self.keys.extend(archive.usage_of(&guesses).unwrap_or_default().into_keys());
    }

    /// Searches the index of every list, and the files of local ones. Returns a sentence for each
    /// list that could not be searched.
    fn in_lists(&mut self, settings: &Settings, catalog: Option<&Catalog>) -> Vec<String> {
        let tables = catalog.map(|catalog| catalog.tables_where(|_| true)).unwrap_or_default();
        let mut failures = Vec::new();
        for list in settings.lists_and_aliases() {
            let name = &list.rules.name;
            let in_index = match tables.iter().find(|table| table.name == *name) {
                Some(table) => self.in_index(table).map_err(anyhow::Error::from),
                None => Err(anyhow::anyhow!("it is not loaded")),
            };
            let searched = match &list.source {
                Source::Local(source) => self.in_files(name, source, in_index),
                _ => in_index,
            };
            failures
                .extend(searched.err().map(|it| format!("List {name} was not searched: {it:#}.")));
        }
        failures
    }

    /// Searches all parts of an index that can be read, and returns the error of one that cannot.
    fn in_index(&mut self, list: &ListTable) -> Result<(), IndexError> {
        let ListTable { name, table, has_true_lines } = list;
        let (found, failure) = (Mutex::new(Vec::new()), Mutex::new(None));
        let parts = table.part_count();
        // The patterns, which stand in no part, come last.
        let Ok(()) =
            parallel::for_each(parallel::cores(), parts + 1, |bytes: &mut Vec<u8>, part| {
                // A copy of the prefilter shares no cache with other threads.
                let own = self.own.clone();
                let visit = |Record { entry, source, line }: Record| {
                    if is_named_by(&own, &entry) {
                        let line = if *has_true_lines { line } else { 0 };
                        lock(&found).push((source, line, entry_key(name, &entry)));
                    }
                    Ok(())
                };
                let walked = match part < parts {
                    true => table.for_each_in_part(part, bytes, visit),
                    false => table.patterns().iter().cloned().try_for_each(visit),
                };
                if let Err(error) = walked {
                    *lock(&failure) = Some(error);
                }
                Ok::<_, Infallible>(())
            });
        let mut found = lock(&found);
        found.sort_unstable();
        self.keys.extend(found.iter().map(|&(.., key)| key));
        self.places.extend(found.iter().take(MAX_PLACES).map(|&(source, line, _)| Place {
            list: name.clone(),
            source: table.source_name(source),
            line,
        }));
        lock(&failure).take().map_or(Ok(()), Err)
    }

    /// Searches the files of a local list, including their comments. If one is a compiled index,
    /// the result is `in_index`, that of searching its entries.
    fn in_files(
        &mut self,
        list: &Arc<str>,
        source: &Path,
        in_index: anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut has_index = false;
        for path in files(source)? {
            let file = File::open(&path)?;
            if is_index(&file)? {
                has_index = true;
                continue;
            }
            let source = Arc::<str>::from(path.display().to_string());
            let place = |line| Place { list: list.clone(), source: source.clone(), line };
            for line in lines_naming(self.own, file)? {
                // The index may have named the file without a line.
                self.places.remove(&place(0));
                self.places.insert(place(line));
            }
        }
        if has_index { in_index } else { Ok(()) }
    }
}

/// Whether the entry's value, recipient or reply names the mailbox. Only a pattern is printed for
/// this, since printing every entry of a large list takes long.
fn is_named_by(own: &Erasures, entry: &Entry) -> bool {
    let is_target = match &entry.target {
        Target::Key(key, _) => own.are_named_in(key.as_str()),
        Target::Hash(digest, _) => own.contains(digest.fingerprint()),
        Target::Pattern(_) => own.are_named_in(&entry.target.to_string()),
        Target::Network(_) | Target::Anyone => false,
    };
    is_target
        || entry.conditions.recipient.as_ref().is_some_and(|key| own.are_named_in(key.as_str()))
        || matches!(&entry.effect, Effect::Access(_, reply) if own.are_named_in(&reply.text))
}

/// The numbers of the first lines of a file that name the mailbox.
fn lines_naming(own: &Erasures, file: File) -> io::Result<Vec<u64>> {
    let input = Mutex::new((BufReader::new(decoded(decompressed(Box::new(file))?.0)), 1));
    // Reads whole lines into `chunk`, and returns the number of the first.
    let read = |chunk: &mut Vec<u8>| {
        let (reader, next_line) = &mut *lock(&input);
        chunk.clear();
        reader.by_ref().take(CHUNK_BYTES).read_to_end(chunk)?;
        reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', chunk)?;
        let first_line = *next_line;
        *next_line += memchr::memchr_iter(b'\n', chunk).count() as u64;
        io::Result::Ok(first_line)
    };
    let results = parallel::on_threads(parallel::cores(), || {
        let (own, mut chunk, mut found) = (own.clone(), Vec::new(), Vec::new());
        while found.len() < MAX_PLACES {
            let first_line = read(&mut chunk)?;
            if chunk.is_empty() {
                break;
            } else if own.may_be_in(&chunk) {
                let text = lossy(&chunk);
                let lines = (first_line..).zip(text.split('\n'));
                found.extend(lines.filter(|(_, line)| own.are_named_in(line)).map(|(at, _)| at));
            }
        }
        io::Result::Ok(found)
    });
    let mut lines = results.into_iter().collect::<io::Result<Vec<_>>>()?.concat();
    lines.sort_unstable();
    lines.truncate(MAX_PLACES);
    Ok(lines)
}

impl fmt::Display for Forgotten {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "forgotten in hits and notes; {} removed from the live entries",
            self.removed.len()
        )?;
        self.removed.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        if !self.still_listed.is_empty() {
            writeln!(
                f,
                "Lists still hold it, and so do their indexes until these lines are gone:"
            )?;
        }
        for Place { list, source, line } in &self.still_listed {
            match line {
                0 => writeln!(f, "  {source} (list {list})")?,
                _ => writeln!(f, "  {source}:{line} (list {list})")?,
            }
        }
        self.elsewhere.iter().try_for_each(|sentence| writeln!(f, "{sentence}"))
    }
}
