//! Plain texts in, plain words out: the one file here that calls the library's decision code.

use std::sync::Arc;

use bloomgate::address::{Address, Digest};
use bloomgate::compile::{Job, SourceFile};
use bloomgate::engine::{Disposition, List, ListSet, Step};
use bloomgate::index::Draft;
use bloomgate::mail::{self, Client, Fact, MailBuilder, Proof, Signature, Signatures, Value};
use bloomgate::verdict::{Checks, Decision, Verdict};
use bloomgate::wait::Wait;

use super::case::{Case, Check, Delivery, Mail};

pub struct Judge(ListSet);

fn word(decision: &Decision) -> &'static str {
    match decision.verdict() {
        Verdict::Block(hit) => hit.action.name(),
        other => other.name(),
    }
}

impl Judge {
    pub fn new(case: &Case) -> Self {
        let site = case.site();
        let settings = site.settings();
        let lists = settings.lists.iter().zip(&case.lists).map(|(list, written)| {
            let sources = SourceFile::all_in(list.source.path().unwrap()).unwrap();
            let draft = Draft::unnamed().unwrap();
            let index = Job::new(&sources, &list.compile).run(&draft).unwrap();
            assert_eq!(index.summary().problems.messages().next(), None, "{written:?}");
            index.load().unwrap();
            let loaded = List::new(list.rules.clone(), Arc::new(index), None).unwrap();
            if written.unreadable {
                draft.file().set_len(0).unwrap();
            }
            loaded
        });
        Self(ListSet::new(settings.site.clone(), lists.collect(), case.awaits_allow_feed))
    }

    fn with_mail<T>(&self, mail: &Mail, ask: impl FnOnce(&mail::Mail) -> T) -> T {
        let (mut message, selection) = (MailBuilder::default(), &self.0.requirements().selection);
        for (name, value) in mail.header_fields() {
            message.add_header(name.as_bytes(), format!(" {value}").as_bytes(), selection);
        }
        message.add_body(mail.body.as_bytes(), selection);
        message.end_body();
        let facts: Vec<_> = mail
            .sender
            .as_deref()
            .map(Fact::asked)
            .into_iter()
            .chain(message.facts.into_vec())
            .collect();
        let client = Client {
            address: mail.client.as_ref().map(|client| client.parse().unwrap()),
            helo: mail.helo.as_deref(),
            is_authenticated: mail.logged_in,
            name: mail.client.as_ref().map(|_| mail.host.as_deref().unwrap_or("unknown")),
            reverse_name: mail.reverse.as_deref(),
        };
        ask(&mail::Mail { client, ..mail::Mail::of(&facts) })
    }

    /// Asks until no more checks are wanted, SPF first as in the daemon. Also gives their number.
    fn with_checks<T>(&self, mail: &Mail, ask: impl Fn(&mail::Mail) -> (T, Checks)) -> (T, usize) {
        let result = |check| match check {
            Check::Pass => mail::Check::Pass,
            Check::Fail => mail::Check::Fail(mail::NoProof::BodyChanged),
            Check::Error => mail::Check::Error(mail::CheckError::Memory),
        };
        let unchecked = |(domain, _): &(String, _)| Signature {
            domain: domain.clone(),
            check: mail::Check::Unchecked,
        };
        let mut signatures: Vec<_> = mail.dkim.iter().map(unchecked).collect();
        let (mut spf, mut checks) = (mail::Check::Unchecked, 0);
        loop {
            let proof =
                Proof { spf: spf.clone(), signatures: Signatures::Seen(signatures.clone()) };
            let proof = mail.spf.map(|_| &proof);
            let (answer, wanted) = self.with_mail(mail, |mail| ask(&mail::Mail { proof, ..*mail }));
            let mut positions = 0..signatures.len();
            if wanted.contains(Checks::SPF) {
                spf = result(mail.spf.unwrap());
            } else if let Some(at) = positions.find(|&at| wanted.contains(Checks::signature(at))) {
                signatures[at].check = result(mail.dkim[at].1);
            } else {
                return (answer, checks);
            }
            checks += 1;
            assert!(checks <= 1 + mail.dkim.len(), "a check is wanted twice");
        }
    }

    /// The action, `pass` or `unknown`, if the mail had this recipient alone.
    pub fn verdict(&self, mail: &Mail, recipient: Option<&str>) -> &'static str {
        let recipient = recipient.map(Address::parse);
        let (word, _) = self.with_checks(mail, |mail| {
            let decision = self.0.decide(mail, recipient.as_ref(), Wait::Allowed).unwrap();
            (word(&decision), decision.wanted)
        });
        word
    }

    /// The verdict for each of these envelope senders in place of the mail's, asked as one batch.
    pub fn batch(
        &self,
        senders: &[&str],
        mail: &Mail,
        recipient: Option<&str>,
    ) -> Vec<&'static str> {
        let facts: Vec<_> = senders.iter().map(|text| Fact::asked(text)).collect();
        let (mut words, recipient) = (Vec::new(), recipient.map(Address::parse));
        self.with_mail(mail, |mail| {
            self.0.decide_each(
                &mail::Mail { facts: &facts, ..*mail },
                recipient.as_ref(),
                |position, decision| {
                    assert_eq!(position, words.len());
                    words.push(word(&decision));
                },
            );
        });
        words
    }

    pub fn delivery(&self, mail: &Mail) -> Delivery {
        let recipients: Vec<_> = mail.recipients.iter().map(|text| Address::parse(text)).collect();
        let (decision, checks) = self.with_checks(mail, |mail| {
            let decision = self.0.decide_message(mail, &recipients, Wait::Allowed).unwrap();
            let wanted = decision.wanted();
            (decision, wanted)
        });
        let fallback = match decision.disposition() {
            Disposition::Agreed(Verdict::Unknown(_)) => {
                return Delivery { words: vec!["unknown"], fallback: None, checks };
            }
            Disposition::Agreed(_) => None,
            Disposition::Conflict { fallback, .. } => Some(fallback.name()),
        };
        let mut words = vec!["pass"; recipients.len().max(1)];
        for group in &decision.groups {
            let positions = if recipients.is_empty() { &[0][..] } else { &group.recipients };
            positions.iter().for_each(|&position| words[position] = word(&group.decision));
        }
        Delivery { words, fallback, checks }
    }

    pub fn verdict_for_hash(&self, digest: &Digest) -> &'static str {
        let facts = [Fact::envelope(Value::Hash(*digest))];
        word(&self.0.decide(&mail::Mail::of(&facts), None, Wait::Allowed).unwrap())
    }

    /// How often a filter said "maybe" in vain.
    pub fn false_hits(&self, mail: &Mail) -> usize {
        let (_, steps) = self.with_mail(mail, |mail| self.0.trace(mail, None));
        steps.iter().filter(|step| matches!(step, Step::FalseHit { .. })).count()
    }
}
