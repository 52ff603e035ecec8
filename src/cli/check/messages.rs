//! Judging saved mail, to show what a list would have blocked.

use std::fs::File;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::{Checked, Checker};
use crate::entry::Field;
use crate::list::decompressed;
use crate::mail::{Excerpt, Mail, MailFile, SavedMail};
use crate::verdict::{Outcome, Verdict, one_line};
use crate::verify::Prover;

/// How many unreadable files are named.
const MAX_NAMED: u64 = 10;

#[derive(Default)]
struct Counts {
    judged: u64,
    blocked: u64,
    logged: u64,
    without_client: u64,
    not_mail: u64,
    unreadable: u64,
}

struct Run<'a> {
    checker: &'a Checker<'a>,
    stdout: BufWriter<Stdout>,
    counts: Counts,
}

/// Why a file was not judged to its end.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Write(io::Error),
}

pub fn check(checker: &Checker, paths: &[PathBuf]) -> Result<()> {
    let stdout = BufWriter::new(io::stdout());
    let mut run = Run { checker, stdout, counts: Counts::default() };
    for entry in paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()) {
        let entry = entry?;
        let (path, is_named) = (entry.path(), entry.depth() == 0);
        if path.is_dir() {
            continue;
        } else if !is_named && !path.is_file() {
            run.counts.not_mail += 1;
            continue;
        }
        match run.judge_file(path) {
            Ok(()) => {}
            Err(FileError::Write(error)) => return Err(error.into()),
            Err(FileError::Read(error)) if is_named => {
                return Err(error).context(path.display().to_string());
            }
            // One damaged file does not keep the rest of a mail store from being judged.
            Err(FileError::Read(error)) => run.note_unreadable(path, &error),
        }
    }
    run.stdout.flush()?;
    run.counts.print();
    ensure!(run.counts.judged > 0, "found no message; name a Maildir, an mbox or a saved mail");
    Ok(())
}

impl Run<'_> {
    /// Judges the one message in a file, or each in an mbox. The file may be compressed.
    fn judge_file(&mut self, path: &Path) -> Result<(), FileError> {
        let needs = self.checker.lists.requirements();
        let wants_body = needs.selection.fields.contains(Field::Link) || needs.signatures;
        match MailFile::open(Box::new(decompressed(Box::new(File::open(path)?))?.0))? {
            MailFile::Single(file) => {
                let excerpt = Excerpt::read(file, wants_body)?;
                self.judge(&path.display().to_string(), &excerpt).map_err(FileError::Write)
            }
            MailFile::Mbox(mut mbox) => mbox.try_for_each(|message| {
                let (number, raw) = message?;
                let excerpt = Excerpt::read(&raw[..], wants_body)?;
                let place = format!("{}:{number}", path.display());
                self.judge(&place, &excerpt).map_err(FileError::Write)
            }),
        }
    }

    fn judge(&mut self, place: &str, excerpt: &Excerpt) -> io::Result<()> {
        let (checker, lists) = (self.checker, self.checker.lists);
        let needs = lists.requirements();
        let is_relay = |address| lists.site().is_relay(address);
        let Some(saved) = SavedMail::parse(excerpt, &needs.selection, is_relay) else {
            self.counts.not_mail += 1;
            return Ok(());
        };
        let mail = Mail { client: saved.client(checker.client), ..Mail::of(&saved.message.facts) };
        let recipient = checker.recipient.or(saved.recipient.as_ref());
        let mut prover =
            if needs.signatures { Prover::of_saved(excerpt) } else { Prover::default() };
        let decision =
            prover.settle(&mail, checker.verifier, |mail| lists.decide_waiting(mail, recipient));
        let overrun = saved.message.field_overruns().find(|it| needs.enforced.contains(it.0));
        let overrun = overrun.map(|(_, cause)| format!("{}: {cause}", one_line(place)));
        let verdict = match (decision.verdict(), &overrun) {
            (Verdict::Pass, Some(cause)) => Verdict::Unknown(cause),
            (verdict, _) => verdict,
        };
        let logged = decision.findings.iter().find(|finding| finding.outcome == Outcome::DryRun);
        let logged = logged.filter(|_| verdict == Verdict::Pass).map(|finding| &finding.hit);

        let lacks_client = (needs.client_address && mail.client.address.is_none())
            || (needs.helo && mail.client.helo.is_none());
        self.counts.judged += 1;
        self.counts.blocked += u64::from(matches!(verdict, Verdict::Block(_)));
        self.counts.logged += u64::from(logged.is_some());
        self.counts.without_client += u64::from(lacks_client);
        let mut line = Vec::new();
        checker.report(verdict, Checked::Message { place, logged }, &mut line);
        self.stdout.write_all(&line)
    }

    fn note_unreadable(&mut self, path: &Path, error: &io::Error) {
        self.counts.unreadable += 1;
        if self.counts.unreadable <= MAX_NAMED {
            eprintln!("bloomgate: skipped {}: {error}", one_line(&path.to_string_lossy()));
        }
    }
}

impl Counts {
    fn print(&self) {
        if self.judged > 0 {
            eprintln!("bloomgate: {} of {} messages blocked", self.blocked, self.judged);
        }
        for (count, what) in [
            (self.logged, "messages that pass, but that an entry which only logs would block"),
            (
                self.without_client,
                "messages judged without client or HELO, since no Received line shows them",
            ),
            (self.not_mail, "files skipped as no mail"),
            (self.unreadable, "files skipped as unreadable"),
        ] {
            if count > 0 {
                eprintln!("bloomgate: {what}: {count}");
            }
        }
    }
}
