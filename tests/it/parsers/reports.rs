//! Forwards, bounces and pasted text, and the entries that a reported mail yields.

use std::io;

use bloomgate::engine::SiteRules;
use bloomgate::explain::{Details, Question};
use bloomgate::learn::{self, Choice, Class, Context, Report};
use bloomgate::list::parse_entry;
use bloomgate::mail::{Client, Excerpt, Mail};

pub fn check(input: &[u8]) {
    let no_history = || Err(io::ErrorKind::NotFound.into());
    _ = Question::of_text(&String::from_utf8_lossy(input), Details::default(), &no_history);
    let site = SiteRules::default();
    Report::read(input, "a file", Class::Spam, Choice::Single, &site);
    assert!(Report::read(input, "a file", Class::Ham, Choice::Bulk, &site).len() <= 1);

    let Ok(excerpt) = Excerpt::read(input, true) else { return };
    let Some(saved) = learn::parse(&excerpt, &site) else { return };
    let mail = Mail { client: saved.client(Client::default()), ..Mail::of(&saved.message.facts) };
    for candidate in learn::candidates(&mail, &Context::of(&mail, Some(&excerpt))) {
        let stored = parse_entry(&candidate.entry.to_string()).unwrap();
        assert!(stored == candidate.entry && stored.pattern().is_none(), "{stored}");
    }
}
