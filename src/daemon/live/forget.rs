//! Forgetting an address, and finding where it still stands.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::address::{Key, KeyKind};
use crate::config::{LIVE_LIST, Settings, Source};
use crate::engine::{ListSet, Step};
use crate::history::History;
use crate::list::{MAX_LINE_BYTES, decompressed, files};
use crate::live::{Erasures, Live, LiveError};
use crate::mail::{Fact, Mail};
use crate::text::{decoded, lossy};

const PLACES_PER_FILE: usize = 100;
const FOLLOW_PERIOD: Duration = Duration::from_millis(500);
/// Each attempt reads all stored hits.
const RETRY_PERIOD: Duration = Duration::from_secs(30);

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

/// Takes every forgotten address out of the stored hits, and keeps it out of those that other
/// nodes send later. It is quick unless there is a new erasure.
pub fn erase_hits(live: &Live, history: &History) -> Result<(), LiveError> {
    let covers =
        |all: &Erasures, text: &str, at: SystemTime| all.erased_since(text, at.into()).is_some();
    let view = live.view()?;
    if let Some(latest) = view.erasures().latest() {
        history.screen(latest.into(), Box::new(move |text, at| covers(view.erasures(), text, at)));
    }
    live.pass_on_erasures(|all| history.erase(&|text, at| covers(all, text, at)).map(drop))
}

/// For erasures that come from other nodes, or were cut short, until the process ends.
pub(super) fn follow_erasures(live: Arc<Live>, history: Arc<History>) -> io::Result<()> {
    let follow = move || loop {
        match erase_hits(&live, &history) {
            Err(error @ LiveError::PartlyForgotten(_)) => {
                tracing::error!("{error}");
                thread::sleep(RETRY_PERIOD);
            }
            // The store tells of its own faults.
            _ => thread::sleep(FOLLOW_PERIOD),
        }
    };
    thread::Builder::new().name("live-erasures".into()).spawn(follow).map(drop)
}

impl Forgotten {
    /// Reads every list file. `lists` adds what feeds and hashed entries hold.
    pub fn new(
        mailbox: &Key,
        removed: Vec<String>,
        settings: &Settings,
        lists: Option<&ListSet>,
    ) -> Self {
        let (own, mut elsewhere) = (Erasures::of(mailbox), Vec::new());
        let mut still_listed = lists.map(|lists| cited(mailbox, &own, lists)).unwrap_or_default();
        for list in settings.lists_and_aliases() {
            let (Source::Local(source), name) = (&list.source, &list.rules.name) else { continue };
            let mut search = || {
                for path in files(source)? {
                    let source = Arc::<str>::from(path.display().to_string());
                    let place = |line| Place { list: name.clone(), source: source.clone(), line };
                    still_listed.extend(lines_naming(mailbox, &own, &path)?.into_iter().map(place));
                }
                anyhow::Ok(())
            };
            elsewhere
                .extend(search().err().map(|it| format!("List {name} was not searched: {it:#}.")));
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

fn cited(mailbox: &Key, own: &Erasures, lists: &ListSet) -> Vec<Place> {
    let (_, steps) = lists.trace(&Mail::of(&[Fact::asked(mailbox.as_str())]), None);
    let citations = steps.into_iter().filter_map(|step| match step {
        Step::Match { citation, .. } | Step::SetAside { citation, .. } => Some(citation),
        _ => None,
    });
    citations
        .filter(|it| &*it.list != LIVE_LIST && own.are_named_in(&it.entry))
        .map(|it| Place { list: it.list, source: it.source, line: it.line })
        .collect()
}

/// Comments count too.
fn lines_naming(mailbox: &Key, own: &Erasures, path: &Path) -> io::Result<Vec<u64>> {
    // Every spelling in ASCII holds this, also `googlemail.com`. Most lines are so spared a hash.
    let domain = mailbox.as_str().rsplit('@').next().unwrap_or_default();
    let label = domain.split('.').next().unwrap_or_default().trim_start_matches('g');
    let label = memchr::memmem::Finder::new(label.split('-').next().unwrap_or_default());
    let mut input = BufReader::new(decoded(decompressed(Box::new(File::open(path)?))?.0));
    let (mut line, mut found) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        let read = input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
        if read == 0 || found.len() == PLACES_PER_FILE {
            break;
        }
        line.make_ascii_lowercase();
        let may_name = !line.is_ascii() || label.find(&line).is_some();
        found.extend((may_name && own.are_named_in(&lossy(&line))).then_some(number));
    }
    Ok(found)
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
            writeln!(f, "  {source}:{line} (list {list})")?;
        }
        self.elsewhere.iter().try_for_each(|sentence| writeln!(f, "{sentence}"))
    }
}
