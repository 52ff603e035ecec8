//! Forgetting an address, and finding where it still stands.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::address::{HashKind, Key, KeyKind};
use crate::catalog::Catalog;
use crate::config::{LIVE_LIST, Settings, Source};
use crate::engine::{ListSet, Step, entry_key};
use crate::entry::{Entry, Target};
use crate::history::{Archive, History, IsErased, ListTable, StoredItem};
use crate::index::{IndexError, Record, Table};
use crate::list::{MAX_LINE_BYTES, decompressed, files, parse_entry};
use crate::live::{Erasures, Filter, LEARNED_LIST, Live, LiveError, View, is_stored_list};
use crate::mail::{Fact, Mail};
use crate::text::{decoded, lossy};
use crate::verdict::EntryKey;

const PLACES_PER_FILE: usize = 100;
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
    let keys = Search::new(mailbox).entry_keys(mailbox, &live.view()?, settings, catalog)?;
    let removed = live.forget(mailbox, &Vec::from_iter(keys.iter().map(|key| key.0)), by)?;
    erase_hits(live, history)?;
    Ok(Forgotten::new(mailbox, removed, settings, catalog))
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
    live.propagate_erasures(|view| history.erase(&erased_in(view)).map(drop))
}

/// Keeps forgotten addresses out of the stored hits until the process ends. It covers erasures from
/// other nodes, interrupted ones, and hits that other nodes send later.
pub(super) fn follow_erasures(live: Arc<Live>, history: Arc<History>) -> io::Result<()> {
    let screening = live.clone();
    history.set_erasure_filter(Box::new(move || {
        screening.view().ok().filter(|view| view.erasures().latest().is_some()).map(erased_in)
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

impl Forgotten {
    /// Searches every list file, and the catalog's copies of feeds and command output, for the
    /// mailbox.
    fn new(
        mailbox: &Key,
        removed: Vec<String>,
        settings: &Settings,
        catalog: Option<&Catalog>,
    ) -> Self {
        let (search, mut elsewhere) = (Search::new(mailbox), Vec::new());
        let cited = catalog.map(|catalog| search.cited(mailbox, catalog.current().all_lists()));
        let mut still_listed = cited.unwrap_or_default();
        let copies = catalog.map(|catalog| catalog.tables_where(|_| true)).unwrap_or_default();
        for list in settings.lists_and_aliases() {
            let name = &list.rules.name;
            let searched = match (&list.source, copies.iter().find(|copy| copy.name == *name)) {
                (Source::Local(source), _) => search.files(name, source, &mut still_listed),
                (_, Some(copy)) => search.copy(copy, &mut still_listed).map_err(Into::into),
                (_, None) => Err(anyhow::anyhow!("it is not loaded")),
            };
            elsewhere
                .extend(searched.err().map(|it| format!("List {name} was not searched: {it:#}.")));
        }
        still_listed.sort();
        still_listed.dedup();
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
        Self { removed, still_listed, elsewhere }
    }
}

/// Finds the places in lists that name one mailbox.
struct Search {
    own: Erasures,
    /// A part of the domain that every ASCII spelling contains, including `googlemail.com`. Lines
    /// without it need not be hashed.
    label: Finder<'static>,
}

impl Search {
    fn new(mailbox: &Key) -> Self {
        let domain = mailbox.as_str().rsplit('@').next().unwrap_or_default();
        let label = domain.split('.').next().unwrap_or_default().trim_start_matches('g');
        let label = Finder::new(label.split('-').next().unwrap_or_default()).into_owned();
        Self { own: Erasures::of(mailbox), label }
    }

    /// The keys under which the history may count an entry, present or past, that names the mailbox.
    /// Other nodes learn only hashes, so they could not find these themselves.
    fn entry_keys(
        &self,
        mailbox: &Key,
        view: &View,
        settings: &Settings,
        catalog: Option<&Catalog>,
    ) -> Result<BTreeSet<EntryKey>, LiveError> {
        let key_of = |list: &str, text: &str| Some(entry_key(list, &parse_entry(text).ok()?));
        let mut live: Vec<_> =
            view.history("", usize::MAX).into_iter().map(|it| it.entry).collect();
        live.extend(
            view.page(&Filter::default(), usize::MAX)?.entries.into_iter().map(|it| it.entry),
        );
        live.retain(|text| self.own.are_named_in(text));
        let mut keys: BTreeSet<_> = live
            .iter()
            .flat_map(|text| [LIVE_LIST, LEARNED_LIST].map(|list| key_of(list, text)))
            .flatten()
            .collect();

        // A damaged list or history must not keep the address from being erased elsewhere.
        for ListTable { name, table, .. } in catalog.map(Catalog::tables).unwrap_or_default() {
            _ = table.for_each(|Record { entry, .. }| {
                if self.is_named_by(&entry) {
                    keys.insert(entry_key(&name, &entry));
                }
                Ok::<_, IndexError>(())
            });
        }
        if let Ok(archive) = Archive::open(&settings.state_dir, Duration::MAX) {
            keys.extend(
                archive.cited_entries(|text| self.own.are_named_in(text)).unwrap_or_default(),
            );
            // A line that has left its list, and whose hits have expired, can only be guessed.
            let hashes = [HashKind::Sha256, HashKind::Sha1, HashKind::Fingerprint]
                .map(|kind| mailbox.digest(kind).to_string());
            let texts = [&hashes[..], &[mailbox.to_string(), format!("link:{mailbox}")]].concat();
            let lists = settings
                .lists
                .iter()
                .map(|list| &*list.rules.name)
                .chain([LIVE_LIST, LEARNED_LIST]);
            let guesses: Vec<_> = lists
                .flat_map(|list| texts.iter().filter_map(move |text| key_of(list, text)))
                .collect();
            keys.extend(archive.usage_of(&guesses).unwrap_or_default().into_keys());
        }
        Ok(keys)
    }

    fn is_named_by(&self, entry: &Entry) -> bool {
        // These cases spare printing nearly every entry of a large list.
        match &entry.target {
            Target::Key(key, _) if entry.conditions.is_empty() => {
                self.label.find(key.as_str().as_bytes()).is_some()
                    && self.own.are_named_in(key.as_str())
            }
            Target::Hash(..) | Target::Network(_) if entry.conditions.is_empty() => false,
            _ => self.own.are_named_in(&entry.to_string()),
        }
    }

    fn is_named_in(&self, line: &mut [u8]) -> bool {
        line.make_ascii_lowercase();
        (!line.is_ascii() || self.label.find(line).is_some()) && self.own.are_named_in(&lossy(line))
    }

    /// The entries that a look-up of the mailbox cites, which includes those that name it by a
    /// hash.
    fn cited(&self, mailbox: &Key, lists: &ListSet) -> Vec<Place> {
        let (_, steps) = lists.trace(&Mail::of(&[Fact::asked(mailbox.as_str())]), None);
        let citations = steps.into_iter().filter_map(|step| match step {
            Step::Match { citation, .. } | Step::SetAside { citation, .. } => Some(citation),
            _ => None,
        });
        citations
            .filter(|it| !is_stored_list(&it.list) && self.own.are_named_in(&it.entry))
            .map(|it| Place { list: it.list, source: it.source, line: it.line })
            .collect()
    }

    fn copy(&self, copy: &ListTable, found: &mut Vec<Place>) -> Result<(), IndexError> {
        let most = found.len() + PLACES_PER_FILE;
        copy.table.for_each(|record| {
            if found.len() < most && self.is_named_in(&mut record.entry.to_string().into_bytes()) {
                let source = copy.table.source_name(record.source);
                let line = if copy.has_true_lines { record.line } else { 0 };
                found.push(Place { list: copy.name.clone(), source, line });
            }
            Ok(())
        })
    }

    /// Searches the files of a local list, including their comments.
    fn files(&self, list: &Arc<str>, source: &Path, found: &mut Vec<Place>) -> anyhow::Result<()> {
        for path in files(source)? {
            let source = Arc::<str>::from(path.display().to_string());
            let mut input = BufReader::new(decoded(decompressed(Box::new(File::open(&path)?))?.0));
            let (mut text, most) = (Vec::new(), found.len() + PLACES_PER_FILE);
            for line in 1.. {
                text.clear();
                let read =
                    input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut text)?;
                if read == 0 || found.len() == most {
                    break;
                }
                if self.is_named_in(&mut text) {
                    found.push(Place { list: list.clone(), source: source.clone(), line });
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Forgotten {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "forgotten: {} removed from the live entries", self.removed.len())?;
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
