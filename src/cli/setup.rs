//! The flags that choose settings and lists, and loading those for one command.

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::output;
use crate::catalog::Catalog;
use crate::config::{DEFAULT_CONFIG, Settings, SettingsLoader};
use crate::engine::{List, ListKind, ListSet, SiteRules, Step};
use crate::entry::Field;
use crate::explain::Details;
use crate::list::{Columns, Format, ReadOptions};
use crate::live::{Filter, Lists, View};
use crate::mail::{Fact, Mail};
use crate::verdict::one_line;

// The flags that find the settings and the daemon, for commands that take no lists.
#[derive(clap::Args)]
#[command(next_help_heading = "Set-up")]
pub struct Location {
    /// Settings [default: /etc/bloomgate/bloomgate.toml, unless --list, --allow or --state is given]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where indexes, live entries and the control socket are kept
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

// The flags that say how to read the lists that a command is given.
#[derive(clap::Args)]
pub struct ReadFlags {
    /// How the lists given to this command are written
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The column or field that holds the senders, by name or number
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// What the columns of a table are, such as sender=value,recipient=object,action=option
    #[arg(long, value_name = "ROLE=NAME,...")]
    columns: Option<Columns>,
    /// The field of those lists' lines, where a line names none (repeatable)
    #[arg(long, value_enum, value_delimiter = ',')]
    field: Vec<Field>,
}

// The flags that choose the settings, or name lists in their place.
#[derive(clap::Args)]
#[command(next_help_heading = "Set-up")]
pub struct Setup {
    #[command(flatten)]
    location: Location,
    /// A block list: a file, a directory or a compiled index (repeatable)
    #[arg(long, value_name = "FILE")]
    list: Vec<PathBuf>,
    /// An allow list (repeatable)
    #[arg(long, value_name = "FILE")]
    allow: Vec<PathBuf>,
    #[command(flatten)]
    read: ReadFlags,
}

// The flags that give the recipient and the client of the mail that is asked about.
#[derive(clap::Args)]
pub struct Attributes {
    /// Judge for mail to this mailbox
    #[arg(long, value_name = "ADDRESS")]
    pub recipient: Option<String>,
    /// The address of the machine that sends
    #[arg(long, value_name = "IP")]
    pub client: Option<IpAddr>,
    /// That machine's host name
    #[arg(long, value_name = "NAME")]
    pub client_name: Option<String>,
    /// The name that the machine gives in HELO
    #[arg(long, value_name = "NAME")]
    pub helo: Option<String>,
}

impl Attributes {
    pub fn details(self) -> Details {
        let Self { recipient, client, client_name, helo } = self;
        Details { recipient, client, client_name, helo, mail: None }
    }
}

/// Opens a file, or standard input for `-`.
pub fn open_input(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

impl Location {
    pub fn settings(&self) -> Result<Settings> {
        self.loader().load()
    }

    pub fn loader(&self) -> SettingsLoader {
        SettingsLoader {
            config: self.config.clone(),
            state_dir: self.state.clone(),
            ..SettingsLoader::default()
        }
    }
}

impl ReadFlags {
    pub fn options(&self) -> ReadOptions {
        ReadOptions {
            is_allow_list: false,
            needs_proof: false,
            format: self.format,
            column: self.column.clone(),
            columns: self.columns.clone().unwrap_or_default(),
            fields: self.field.clone().into(),
        }
    }
}

impl Setup {
    pub fn settings(&self) -> Result<Settings> {
        self.loader().load()
    }

    pub fn loader(&self) -> SettingsLoader {
        let blocks = self.list.iter().map(|path| (ListKind::Block, path.clone()));
        let allows = self.allow.iter().map(|path| (ListKind::Allow, path.clone()));
        SettingsLoader {
            lists: blocks.chain(allows).collect(),
            read: self.read.options(),
            ..self.location.loader()
        }
    }

    /// Whether the user asks about files of their choice, and not about the site's set-up.
    pub fn names_lists(&self) -> bool {
        !self.list.is_empty() || !self.allow.is_empty()
    }
}

/// Loads the lists and live entries, and warns of anything that is left out. If `facts` are given,
/// it loads only the live entries for those, which is much quicker.
pub fn open_catalog(settings: Settings, facts: Option<&[Fact]>) -> Result<Arc<Catalog>> {
    let is_set_up = !settings.lists.is_empty() || settings.file.is_some();
    let catalog = Catalog::open(settings, &output::progress_bar())?;
    anyhow::ensure!(
        load_live(&catalog, facts)? || is_set_up,
        "there are no lists; name one with --list FILE, or write {DEFAULT_CONFIG} with `bloomgate init`"
    );
    if !is_set_up {
        eprintln!(
            "bloomgate: only live entries count here; give the same --list or --config as the daemon has"
        );
    }
    catalog.hold_warnings().iter().for_each(|it| eprintln!("bloomgate: {}", one_line(it)));
    for list in catalog.status().lists {
        list.skipped.messages().for_each(|message| eprintln!("bloomgate: skipped {message}"));
        if let Some(trouble) = list.error.as_ref().and_then(|_| list.trouble()) {
            eprintln!("bloomgate: {}", one_line(&trouble));
        } else if list.loaded_at.is_none() {
            eprintln!(
                "bloomgate: feed {} is left out: the daemon has not fetched it yet",
                list.name
            );
        }
    }
    Ok(catalog)
}

/// Adds the stored live entries to the catalog. Returns whether the store holds anything.
pub fn load_live(catalog: &Catalog, facts: Option<&[Fact]>) -> Result<bool> {
    let settings = catalog.settings();
    let view = stored_live(&settings.state_dir)?;
    let is_awaited = warn_if_awaited(&settings, view.as_ref());
    let Some(view) = view else { return Ok(false) };
    // With a delimiter such as `-`, any entry for `ann-marie@` shows that it is a mailbox of its
    // own, so all entries are needed.
    let needs_all = settings.site.recipients.delimiter.contains(|sign| sign != '+');
    let memtable = match facts.filter(|_| !needs_all) {
        Some(facts) => view.memtable_for(keys_of(facts)),
        None => view.memtable(false),
    };
    let memtable = memtable.awaited(is_awaited);
    let learned = settings.learned_list(&memtable)?;
    catalog.set_live(List::new(settings.live.rules(), Arc::new(memtable), None)?, learned);
    Ok(!view.good_mail().is_empty(None)
        || !view.page(&Filter { lists: Lists::Both, ..Filter::default() }, 1)?.entries.is_empty())
}

/// Warns, and returns true, if this node has yet to get its fleet's entries.
pub fn warn_if_awaited(settings: &Settings, view: Option<&View>) -> bool {
    let is_awaited = settings.live_options().fleet.is_some() && !view.is_some_and(View::has_synced);
    if is_awaited {
        eprintln!(
            "bloomgate: this node has never had the fleet's live entries, so they are left out"
        );
    }
    is_awaited
}

/// The keys under which these facts are looked up. They are taken from a trace, which shows every
/// key even if there are no lists.
fn keys_of(facts: &[Fact]) -> impl Iterator<Item = String> {
    let no_lists = ListSet::new(SiteRules::default(), Vec::new(), false);
    let (_, steps) = no_lists.trace(&Mail::of(facts), None);
    steps.into_iter().filter_map(|step| match step {
        Step::Key { key, .. } => Some(key),
        _ => None,
    })
}

/// Opens the live store for reading, whether or not a daemon is running. `None` if there is none.
pub fn stored_live(state_dir: &Path) -> Result<Option<View>> {
    let view = View::open(state_dir)?;
    view.iter().flat_map(|view| &view.repair).for_each(|repair| eprintln!("bloomgate: {repair}"));
    Ok(view)
}
