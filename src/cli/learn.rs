//! `bloomgate learn`: reads saved mail from files and folders, and learns it in batches.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::{DirEntry, WalkDir};

use super::live::{author, through_daemon};
use super::output;
use super::setup::Location;
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::daemon::control::Request;
use crate::entry::Conditions;
use crate::learn::{Choice, Class, Lesson, Outcome, Report};
use crate::list::decompressed;
use crate::mail::for_each_message;
use crate::parallel;
use crate::verdict::one_line;

/// Waiting messages are parsed, on all cores, once they have this many bytes together.
const UNPARSED_BYTES: usize = 8 << 20;
/// One change takes reports of about this size, well within what the control socket takes.
const LESSON_BYTES: usize = 96 << 20;
/// Good mail is not sought in a subfolder whose name holds one of these words for junk, trash or
/// quarantine. They are in lower case, and end before a letter that IMAP would encode.
const JUNK_WORDS: &str = "junk|spam|trash|bulk|deleted|quarant|unerw|papierkorb|schte elemente|\
    schte objekte|sirable|pourriel|corbeille|supprim|no deseado|papelera|eliminad|indesiderat|\
    cestino|eliminata|lixo|ongewenst|prullen|verwijderd|papperskorg|ppost|nsket|roskapost|kosz|\
    &bceepwqwbdw-|спам|корзина";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("class").required(true))]
pub struct Args {
    /// The mail is spam: list its senders, links and clients
    #[arg(long, group = "class")]
    spam: bool,
    /// The mail is good: never learn what it shows, and withdraw what would hit it
    #[arg(long, group = "class")]
    ham: bool,
    /// Saved mails, mboxes, Maildirs or other folders. With none, or with -, standard input is read
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Learn for this mailbox alone
    #[arg(long, value_name = "ADDRESS")]
    recipient: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

/// A message that has yet to be parsed.
struct Unparsed {
    place: String,
    raw: Vec<u8>,
    /// `Single` for a file that the command line names. Such a file must be a mail.
    choice: Choice,
}

struct Run<'a> {
    settings: &'a Settings,
    unparsed: Vec<Unparsed>,
    unparsed_bytes: usize,
    lesson: Lesson,
    lesson_bytes: usize,
    not_mail: usize,
    outcome: Outcome,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = &args.location.settings()?;
    args.recipient.as_deref().map(Conditions::parse_recipient).transpose()?;
    let class = if args.spam { Class::Spam } else { Class::Ham };
    let lesson = Lesson { class, recipient: args.recipient, by: author(), reports: Vec::new() };
    let (unparsed, unparsed_bytes, lesson_bytes, not_mail) = Default::default();
    let outcome = Outcome::new(class);
    let mut run =
        Run { settings, unparsed, unparsed_bytes, lesson, lesson_bytes, not_mail, outcome };
    ensure!(
        !args.paths.is_empty() || !io::stdin().is_terminal(),
        "name a saved mail, an mbox or a Maildir, or send a mail to standard input"
    );
    let paths = if args.paths.is_empty() { vec!["-".into()] } else { args.paths };
    let done = paths.iter().try_for_each(|path| run.read_path(path)).and_then(|()| {
        run.parse_messages()?;
        run.submit()
    });
    done.with_context(|| match run.outcome.messages {
        0 => "nothing was learned".into(),
        count => format!("stopped after {count} messages"),
    })?;
    if run.not_mail > 0 {
        run.outcome.notes.push(format!("Files or messages skipped as no mail: {}.", run.not_mail));
    }
    output::report(&run.outcome, args.json)?;
    Ok(ExitCode::SUCCESS)
}

/// Whether this is one of a mail store's own files, or a message that is half delivered or marked
/// as deleted.
fn is_bookkeeping(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    if entry.file_type().is_dir() {
        return name == "sieve" || name == "tmp" && entry.path().with_file_name("cur").is_dir();
    }
    name.starts_with("dovecot")
        || name.starts_with(".dovecot")
        || name.ends_with(".msf")
        || ["subscriptions", "maildirfolder", "maildirsize"].contains(&&*name)
        || name.rsplit_once(":2,").is_some_and(|(_, flags)| flags.contains('T'))
}

/// Whether this is a folder or mbox of unwanted mail, such as `.Junk`, `.INBOX.Spam` or
/// Thunderbird's `Trash.sbd`.
fn is_junk(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    let is_folder = entry.file_type().is_dir() || !name.contains('.');
    is_folder && JUNK_WORDS.split('|').any(|word| name.contains(word))
}

impl Run<'_> {
    fn read_path(&mut self, path: &Path) -> Result<()> {
        if path == "-" {
            return self.read_file(Box::new(io::stdin()), "standard input", true);
        }
        let mut entries = WalkDir::new(path).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let (place, is_named) = (entry.path().display().to_string(), entry.depth() == 0);
            let is_junk = self.lesson.class == Class::Ham && is_junk(&entry);
            if !is_named && (is_junk || is_bookkeeping(&entry)) {
                if is_junk {
                    let note = format!("{place} was skipped; name it if it holds good mail.");
                    self.outcome.notes.push(note);
                }
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
            } else if entry.path().is_file() || is_named && !entry.path().is_dir() {
                let file = match File::open(entry.path()) {
                    // A mail reader has just moved the file.
                    Err(error) if error.kind() == io::ErrorKind::NotFound && !is_named => continue,
                    file => file.with_context(|| place.clone())?,
                };
                self.read_file(Box::new(file), &place, is_named)?;
            }
        }
        Ok(())
    }

    fn read_file(
        &mut self,
        file: Box<dyn io::Read + Send>,
        name: &str,
        is_named: bool,
    ) -> Result<()> {
        let in_file = |error: anyhow::Error| match error.is::<io::Error>() {
            true => error.context(name.to_owned()),
            false => error,
        };
        let visit = |number: Option<u64>, raw: Vec<u8>| {
            let place = number.map_or(name.into(), |number| format!("{name}:{number}"));
            self.unparsed_bytes += raw.len();
            let choice = if is_named && number.is_none() { Choice::Single } else { Choice::Bulk };
            self.unparsed.push(Unparsed { place, raw, choice });
            if self.unparsed_bytes >= UNPARSED_BYTES { self.parse_messages() } else { Ok(()) }
        };
        for_each_message(decompressed(file).with_context(|| name.to_owned())?.0, visit)
            .map_err(in_file)
    }

    fn parse_messages(&mut self) -> Result<()> {
        let (unparsed, class) = (std::mem::take(&mut self.unparsed), self.lesson.class);
        self.unparsed_bytes = 0;
        let parsed: Vec<_> = unparsed.iter().map(|_| OnceLock::new()).collect();
        let Ok(()) = parallel::for_each(parallel::cores(), unparsed.len(), |(), at| {
            let Unparsed { raw, place, choice } = &unparsed[at];
            parsed[at]
                .get_or_init(|| Report::read(raw, place, class, *choice, &self.settings.site));
            Ok::<_, std::convert::Infallible>(())
        });
        for (message, reports) in unparsed.iter().zip(parsed) {
            let reports = reports.into_inner().unwrap_or_default();
            if reports.is_empty() && message.choice == Choice::Single {
                return Err(anyhow!("{} {}", one_line(&message.place), Report::NO_MAIL));
            }
            self.not_mail += usize::from(reports.is_empty());
            self.lesson_bytes += reports.iter().map(Report::bytes).sum::<usize>();
            self.lesson.reports.extend(reports);
        }
        if self.lesson_bytes >= LESSON_BYTES { self.submit() } else { Ok(()) }
    }

    /// Learns the reports that have gathered, as one change.
    fn submit(&mut self) -> Result<()> {
        if self.lesson.reports.is_empty() {
            return Ok(());
        }
        let reports = std::mem::take(&mut self.lesson.reports);
        self.lesson_bytes = 0;
        let (settings, request) =
            (self.settings, Request::Learn(Lesson { reports, ..self.lesson.clone() }));
        let Request::Learn(lesson) = &request else { unreachable!("it was just made") };
        self.outcome.merge(through_daemon(settings, &request, |live| {
            lesson.learn(live, &settings.site_for_learning(&own_domains(settings)))
        })?);
        Ok(())
    }
}

/// The site's domains, for learning without a daemon. Only the tables of aliases and mailboxes are
/// loaded.
fn own_domains(settings: &Settings) -> HashSet<String> {
    let tables = Settings { lists: Vec::new(), ..settings.clone() };
    let warn =
        |error: &_| eprintln!("bloomgate: cannot tell the domains of the aliases: {error:#}");
    let catalog = Catalog::open(tables, &output::progress_bar()).inspect_err(warn);
    catalog.map(|catalog| catalog.current().own_domains().clone()).unwrap_or_default()
}
