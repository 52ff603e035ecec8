//! Judging saved mail, to show what a list would have blocked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mail_parser::mailbox::mbox::MessageIterator;
use walkdir::WalkDir;

use super::{Checked, Checker};

use crate::entry::Field;
use crate::mail::{Mail, SavedMessage};
use crate::verdict::Verdict;
use crate::wait::Wait;

pub fn check(checker: &Checker, paths: &[PathBuf]) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout());
    let (mut all, mut blocked, mut line) = (0_u64, 0_u64, Vec::new());
    let mut judge = |place: &str, raw: &[u8]| {
        let mut selection = checker.lists.needs().selection.clone();
        selection.add_sender_header(&"From".into());
        let SavedMessage { message, recipient } = SavedMessage::parse(raw, &selection);
        // Mail stores keep their indexes and flags beside the messages.
        if message.count_of(Field::Sender) == 0 {
            return Ok(());
        }
        let mail = Mail { client: checker.client, ..Mail::of(&message.facts) };
        let recipient = checker.recipient.or(recipient.as_ref());
        let decision = checker.lists.decide(&mail, recipient, Wait::Allowed).expect("it may wait");
        all += 1;
        blocked += u64::from(matches!(decision.verdict(), Verdict::Block(_)));
        line.clear();
        checker.report(decision.verdict(), Checked::Message(place), &mut line);
        stdout.write_all(&line)
    };
    for entry in paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()) {
        let entry = entry?;
        if !entry.file_type().is_dir() && (entry.depth() == 0 || entry.file_type().is_file()) {
            for_each_message(entry.path(), &mut judge)
                .with_context(|| entry.path().display().to_string())?;
        }
    }
    stdout.flush()?;
    ensure!(all > 0, "found no message with a sender; name a Maildir, an mbox or a saved mail");
    eprintln!("bloomgate: {blocked} of {all} messages blocked");
    Ok(())
}

fn for_each_message(
    path: &Path,
    judge: &mut impl FnMut(&str, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    if !file.fill_buf()?.starts_with(b"From ") {
        return judge(&path.to_string_lossy(), SavedMessage::read_headers(file)?.as_bytes());
    }
    for (number, message) in (1_u64..).zip(MessageIterator::new(file)) {
        let message = message?;
        let raw = [b"From ", message.from().as_bytes(), b"\n", message.contents()].concat();
        judge(&format!("{}:{number}", path.display()), &raw)?;
    }
    Ok(())
}
