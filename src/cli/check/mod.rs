//! `bloomgate check`: printing a verdict for each value or saved mail.

mod messages;

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, OnceLock};

use anyhow::{Result, bail};
use serde_json::json;

use super::setup::{Attributes, Setup, open_catalog};
use crate::action::Action;
use crate::address::Address;
use crate::engine::ListSet;
use crate::entry::{Field, Network};
use crate::mail::{Client, Fact, Mail, Value};
use crate::parallel::{self, ThreadGroup, Turns, lock};
use crate::scan::ByteSet;
use crate::text::{decoded, lossy};
use crate::verdict::{Hit, Verdict, one_line};
use crate::verify::{Prover, Verifier};

const CHUNK_BYTES: usize = 256 << 10;
/// How many lines are judged together: few enough to stay in the processor's cache.
const LINES_AT_ONCE: usize = 256;
const MAX_LINE_BYTES: usize = 1 << 20;
const LINE_ENDS: ByteSet = ByteSet::of(&[b'\n'..=b'\n', b'\r'..=b'\r']);

#[derive(clap::Args)]
pub struct Args {
    /// Addresses, domains, IP addresses, or values with a prefix such as link:example.com. With none, they are read from standard input, one a line
    addresses: Vec<String>,
    /// Judge the saved mail in a Maildir, an mbox or a single file instead (repeatable)
    #[arg(long, value_name = "PATH", conflicts_with = "addresses")]
    messages: Vec<PathBuf>,
    #[command(flatten)]
    attributes: Attributes,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let named: Vec<_> = args.addresses.iter().map(|text| Fact::typed(text)).collect();
    let named = (!named.is_empty()).then_some(&named[..]);
    let generation = open_catalog(args.setup.settings()?, named)?.current();
    let Attributes { recipient, client, client_name, helo } = &args.attributes;
    let recipient = recipient.as_deref().map(Address::parse);
    let checker = Checker {
        lists: &generation.lists,
        verifier: &generation.settings.verifier,
        client: Client {
            address: *client,
            name: client_name.as_deref(),
            helo: helo.as_deref(),
            ..Client::default()
        },
        recipient: recipient.as_ref(),
        is_json: args.json,
        has_blocked: false.into(),
        failure: OnceLock::new(),
        warning: Once::new(),
    };
    if !args.messages.is_empty() {
        messages::check(&checker, &args.messages)?;
    } else if args.addresses.is_empty() {
        answer_each(io::stdin(), io::stdout(), |lines, out| checker.addresses(lines, out))?;
    } else {
        let mut out = Vec::new();
        checker.addresses(&args.addresses.iter().map(String::as_str).collect::<Vec<_>>(), &mut out);
        io::stdout().write_all(&out)?;
    }
    if let Some(cause) = checker.failure.get() {
        bail!("some verdicts are unknown: {cause}");
    }
    Ok(super::found(checker.has_blocked.into_inner()))
}

/// Judges addresses or messages, and remembers what the exit status needs.
struct Checker<'a> {
    lists: &'a ListSet,
    verifier: &'a Verifier,
    client: Client<'a>,
    recipient: Option<&'a Address<'a>>,
    is_json: bool,
    has_blocked: AtomicBool,
    /// The cause of the first unknown verdict.
    failure: OnceLock<String>,
    /// Guards the warning about a line that is not one address.
    warning: Once,
}

impl Checker<'_> {
    /// Judges each text, and appends one line for it to `out`.
    fn addresses(&self, texts: &[&str], out: &mut Vec<u8>) {
        let facts: Vec<_> = texts.iter().copied().map(Fact::typed).collect();
        // `Name,user@example.com` has been read as one mailbox with an odd name, which will pass.
        let is_misread = |address: &&Address| {
            address.parsed().starts_with('"') && !address.received().starts_with(['"', '<', '@'])
                || address.domain().is_empty() && address.received().parse::<Network>().is_ok()
        };
        let mut addresses = facts.iter().filter_map(|fact| match &fact.value {
            Value::Address(address) => Some(address),
            _ => None,
        });
        if let Some(address) = addresses.find(is_misread) {
            self.warning.call_once(|| {
                let text: String = address.received().chars().take(80).collect();
                eprintln!(
                    "bloomgate: {text:?} is not one address; give one a line, and no other columns"
                );
            });
        }
        let (mail, unchecked) =
            (Mail { client: self.client, ..Mail::of(&facts) }, Prover::default());
        self.lists.decide_each(
            &unchecked.with_proof(&mail),
            self.recipient,
            |position, mut decision| {
                if !decision.wanted.is_empty() {
                    let mail = mail.with_only(&facts[position]);
                    decision = Prover::default().settle(&mail, self.verifier, |mail| {
                        self.lists.decide_waiting(mail, self.recipient)
                    });
                }
                self.report(decision.verdict(), Checked::Address(texts[position]), out);
            },
        );
    }

    /// Appends the line for one verdict to `out`, and notes the verdict for the exit status.
    #[inline]
    fn report(&self, verdict: Verdict, checked: Checked, out: &mut Vec<u8>) {
        match verdict {
            // Reading first keeps the flag's cache line shared between the cores.
            Verdict::Block(_) if !self.has_blocked.load(Relaxed) => {
                self.has_blocked.store(true, Relaxed)
            }
            Verdict::Unknown(cause) => _ = self.failure.set(cause.into()),
            _ => {}
        }
        if self.is_json {
            return print_json(verdict, checked, out);
        }
        let (Checked::Address(name) | Checked::Message { place: name, .. }) = checked;
        out.extend_from_slice(verdict.name().as_bytes());
        let mut column = |text: &str| {
            out.push(b'\t');
            out.extend_from_slice(one_line(text).as_bytes());
        };
        column(name);
        if let Verdict::Block(hit) = verdict {
            column(&hit.citation.list);
            // Name the fact too, unless it is the sender that was asked about.
            let is_tag = hit.action == Action::Tag;
            if matches!(checked, Checked::Message { .. }) || hit.field != Field::Sender || is_tag {
                column(&hit.fact());
            }
            if is_tag {
                column("tagged only");
            }
        }
        if let Checked::Message { logged: Some(hit), .. } = checked {
            [&*hit.citation.list, &hit.fact(), "logged only"].into_iter().for_each(column);
        }
        out.push(b'\n');
    }
}

/// What a verdict is about.
#[derive(Clone, Copy)]
enum Checked<'a> {
    Address(&'a str),
    Message {
        /// Where the mail is saved.
        place: &'a str,
        /// The hit of an entry that only logs, and would otherwise block the mail.
        logged: Option<&'a Hit>,
    },
}

fn hit_as_json(hit: &Hit) -> serde_json::Value {
    json!({
        "field": hit.field,
        "address": hit.value,
        "matched": hit.matched,
        "found_in": hit.origin.to_string(),
        "action": hit.action,
        "list": hit.citation.list,
        "entry": hit.citation.entry,
        "source": hit.citation.source,
        "line": hit.citation.line,
    })
}

fn print_json(verdict: Verdict, checked: Checked, out: &mut Vec<u8>) {
    let mut line = match (verdict, checked) {
        (Verdict::Block(hit), _) => hit_as_json(hit),
        (_, Checked::Message { logged: Some(hit), .. }) => json!({ "logged": hit_as_json(hit) }),
        _ => json!({}),
    };
    line["verdict"] = verdict.name().into();
    match checked {
        Checked::Address(text) => line["address"] = text.into(),
        Checked::Message { place, .. } => line["message"] = place.into(),
    }
    serde_json::to_writer(&mut *out, &line).expect("a vector takes any bytes");
    out.push(b'\n');
}

/// Answers the non-blank lines of `input` on all cores, and writes the answers in order. Whatever
/// has arrived is answered at once, so a script can ask and wait.
fn answer_each(
    input: impl Read + Send,
    output: impl Write + Send,
    answer: impl Fn(&[&str], &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    let input = decoded(input);
    let chunks = Mutex::new((Chunks { input, unfinished: Vec::new(), at_end: false }, 0));
    let output = Turns::new(output);
    ThreadGroup::run(parallel::cores(), |group| {
        let (mut buffer, mut answers) = (Vec::new(), Vec::new());
        loop {
            let (length, number) = {
                let (chunks, count) = &mut *lock(&chunks);
                let Some(length) = chunks.next(&mut buffer)? else { return Ok(()) };
                (length, std::mem::replace(count, *count + 1))
            };
            answers.clear();
            for_each_batch(&buffer[..length], |lines| answer(lines, &mut answers));
            output.take(group, number, |output| {
                output.write_all(&answers).and_then(|()| output.flush())
            })?;
        }
    })
}

/// Visits the trimmed, non-blank lines in batches of [`LINES_AT_ONCE`].
fn for_each_batch(bytes: &[u8], mut visit: impl FnMut(&[&str])) {
    let text = lossy(bytes);
    let mut lines = Vec::with_capacity(LINES_AT_ONCE);
    for line in LINE_ENDS.pieces(text.as_bytes()) {
        lines.extend(Some(text[line].trim_ascii()).filter(|line| !line.is_empty()));
        if lines.len() == LINES_AT_ONCE {
            visit(&lines);
            lines.clear();
        }
    }
    visit(&lines);
}

/// Cuts an input into chunks of whole lines.
struct Chunks<R> {
    input: R,
    /// The start of a line whose end has not arrived.
    unfinished: Vec<u8>,
    at_end: bool,
}

impl<R: Read> Chunks<R> {
    /// Puts whole lines at the start of the buffer, and returns their length in bytes. `None` after
    /// the end of the input.
    fn next(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        // Stays set if a read fails, so that no other thread reads on.
        if std::mem::replace(&mut self.at_end, true) {
            return Ok(None);
        }
        let mut length = self.unfinished.len();
        buffer.resize(buffer.len().max(length), 0);
        buffer[..length].copy_from_slice(&self.unfinished);
        while length <= MAX_LINE_BYTES {
            buffer.resize(buffer.len().max(length + CHUNK_BYTES), 0);
            let fresh = length..length + self.input.read(&mut buffer[length..])?;
            if fresh.is_empty() {
                return Ok(Some(length));
            }
            length = fresh.end;
            if let Some(last) = memchr::memrchr2(b'\n', b'\r', &buffer[fresh.clone()]) {
                let whole = fresh.start + last + 1;
                buffer[whole..length].clone_into(&mut self.unfinished);
                self.at_end = false;
                return Ok(Some(whole));
            }
        }
        Err(io::Error::other("standard input has a line of over 1 MiB; give one address a line"))
    }
}
