//! The flags that say which settings and lists a command works on.

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::Recipe;
use crate::engine::ListKind;
use crate::entry::Field;
use crate::explain::{Input, Question};
use crate::list::{Columns, Format, ReadOptions, decompressed};
use crate::mail::Excerpt;

/// For commands that only talk to the daemon.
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
    /// What their lines are about, where a line names no field (repeatable)
    #[arg(long, value_enum, value_delimiter = ',')]
    field: Vec<Field>,
}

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

/// What else is known about a message.
#[derive(clap::Args)]
pub struct Attributes {
    /// Judge for mail to this mailbox
    #[arg(long, value_name = "ADDRESS")]
    pub recipient: Option<String>,
    /// The address of the machine that sends
    #[arg(long, value_name = "IP")]
    pub client: Option<IpAddr>,
    /// Its host name
    #[arg(long, value_name = "NAME")]
    pub client_name: Option<String>,
    /// The name that it gives in HELO
    #[arg(long, value_name = "NAME")]
    pub helo: Option<String>,
}

impl Attributes {
    /// Nothing if neither an address nor a saved message is named.
    pub fn question(
        self,
        address: Option<String>,
        message: Option<&Path>,
    ) -> Result<Option<Question>> {
        let read = |path| {
            let input = open_input(path).and_then(decompressed);
            let excerpt = input.and_then(|(input, _)| Excerpt::read(input, true));
            excerpt.with_context(|| format!("cannot read {}", path.display()))
        };
        let input = message.map(read).transpose()?.map(Input::Message);
        let Self { recipient, client, client_name, helo } = self;
        let input = input.or(address.map(Input::Address));
        Ok(input.map(|input| Question { input, recipient, client, client_name, helo }))
    }
}

/// A file, or standard input for `-`.
pub fn open_input(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

impl Location {
    pub fn recipe(&self) -> Recipe {
        Recipe { config: self.config.clone(), state_dir: self.state.clone(), ..Recipe::default() }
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
    pub fn recipe(&self) -> Recipe {
        let blocks = self.list.iter().map(|path| (ListKind::Block, path.clone()));
        let allows = self.allow.iter().map(|path| (ListKind::Allow, path.clone()));
        Recipe {
            lists: blocks.chain(allows).collect(),
            read: self.read.options(),
            ..self.location.recipe()
        }
    }

    /// Whether the user asks about files of their choice, and not about the site's set-up.
    pub fn names_lists(&self) -> bool {
        !self.list.is_empty() || !self.allow.is_empty()
    }
}
