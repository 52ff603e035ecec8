//! `bloomgate check`

mod lines;
mod messages;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use anyhow::{Result, bail};
use serde_json::json;

use super::open::open_catalog;
use super::setup::{Attributes, Setup};
use crate::address::Address;
use crate::engine::ListSet;
use crate::entry::{Field, Network};
use crate::mail::{Client, Fact, Mail, Value};
use crate::verdict::{Hit, Verdict, one_line};
use crate::verify::{Prover, Verifier};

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
    let generation = open_catalog(args.setup.recipe().load()?, named)?.current();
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
        lines::answer_each(io::stdin(), io::stdout(), |lines, out| checker.addresses(lines, out))?;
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

struct Checker<'a> {
    lists: &'a ListSet,
    verifier: &'a Verifier,
    client: Client<'a>,
    recipient: Option<&'a Address<'a>>,
    is_json: bool,
    has_blocked: AtomicBool,
    failure: OnceLock<String>,
    warning: Once,
}

impl Checker<'_> {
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
            // The line may be about a sender, and the hit about the client that came with it.
            if matches!(checked, Checked::Message { .. }) || hit.field != Field::Sender {
                column(&hit.fact());
            }
        }
        if let Checked::Message { logged: Some(hit), .. } = checked {
            [&*hit.citation.list, &hit.fact(), "logged only"].into_iter().for_each(column);
        }
        out.push(b'\n');
    }
}

#[derive(Clone, Copy)]
enum Checked<'a> {
    Address(&'a str),
    Message {
        /// Where it is saved.
        place: &'a str,
        /// What would block it if that did more than log.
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
