//! Random lists and mails, judged by bloomgate and by the model.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::case::{Case, Check, Delivery, List, Mail};
use super::judge::Judge;
use super::model::Model;

const SENDERS: [&str; 8] = [
    "<>",
    "a@x.test",
    "a+t@x.test",
    "b@x.test",
    "a@s.x.test",
    "b@y.test",
    "c@z.invalid",
    "SRS0=HHH=TT=x.test=a@y.test",
];
const SENDER_TARGETS: &[&str] = &[
    "a+t@x.test",
    "a@x.test",
    "<>",
    "s.x.test",
    "x.test",
    "@x.test",
    ".x.test",
    "y.test",
    ".test",
    "b@",
    "a*@*.test",
    "/^b@/",
    "/x\\.test$/",
];
const CATCH_ALLS: &[&str] = &["*", "*", "*@*"];
const CLIENT_TARGETS: &[&str] = &[
    "192.0.2.1",
    "192.0.2.0/24",
    "client:192.0.0.0/16",
    "192.0.2.0-192.0.2.99",
    "192.0.2.1-192.0.3.200",
    "2001:db8::/32",
    "::ffff:198.51.100.0/120",
    "client:h.dyn.test",
    "client:dyn.test",
    "client:.dyn.test",
    "client:h*.test",
    "client:/dyn/",
    "client:/^unknown$/",
    "client:/^192\\.0\\./",
];
const HELO_TARGETS: &[&str] = &[
    "helo:h.test",
    "helo:m.h.test",
    "helo:.test",
    "helo:m*.test",
    "helo:/^[hi]\\./",
    "helo:192.0.2.1",
    "helo:192.0.2.0/24",
];
const CONTENT_TARGETS: &[&str] = &[
    "name:\"Ann Lee\"",
    "name:\"bo\"",
    "name:/^ann/",
    "name:/lee$/",
    "subject:\"act now\"",
    "subject:/^re:/",
    "subject:/now/",
    "header:/^List-Id:/",
    "header:/^List-Id:.*news/",
    "header:/y\\.test/",
    "link:x.test",
    "link:s.x.test",
    "link:a@x.test",
    "link:192.0.2.1",
    "link:192.0.2.0/24",
    "link:/^s\\./",
];
const RECIPIENTS: [&str; 5] = ["u@r.test", "u+t@r.test", "v@r.test", "u@q.test", "abuse@r.test"];
const NAMED_RECIPIENTS: [&str; 4] = ["r.test", "u@r.test", "u+t@r.test", "u@q.test"];
const CLIENTS: [&str; 6] =
    ["192.0.2.1", "192.0.2.200", "::ffff:192.0.2.2", "198.51.100.1", "2001:db8::1", "127.0.0.1"];
const HOSTS: [&str; 4] = ["h.dyn.test", "g.dyn.test", "dyn.test", "h.other.test"];
const NETWORKS: [&str; 3] = ["192.0.2.0/24", "192.0.2.1", "2001:db8::/32"];
const HELOS: [&str; 5] = ["h.test", "i.test", "m.h.test", "[192.0.2.1]", "192.0.2.9"];
const NAMES: [&str; 3] = ["Ann Lee", "ANN Leeds", "Bo"];
const OTHER_HEADERS: [&str; 4] =
    ["Subject: Please ACT now", "Subject: Re: now", "List-Id: news", "List-Id: sport"];
const LINKS: [&str; 6] = [
    "http://x.test/",
    "http://s.x.test/a",
    "http://192.0.2.1/",
    "http://192.0.2.9/",
    "mailto:a@x.test",
    "mailto:b@x.test",
];

const MOST_SHOWN: usize = 5;

/// Each line takes one of the groups, and then a target from it.
type Targets<'a> = &'a [&'a [&'static str]];

fn pick(random: &mut Rng, texts: &[&'static str]) -> &'static str {
    random.choice(texts).unwrap()
}

fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}

/// One of the texts, once in so many times.
fn perhaps(random: &mut Rng, count: u8, texts: &[&'static str]) -> Option<&'static str> {
    one_in(random, count).then(|| pick(random, texts))
}

fn table(lines: &[Option<&str>]) -> toml::Table {
    lines.iter().flatten().copied().collect::<Vec<_>>().join("\n").parse().unwrap()
}

/// A list that names recipients, in its settings or its lines, can only reject, tag or log.
fn any_list(random: &mut Rng, targets: Targets) -> List {
    let names_recipients = random.bool();
    let actions = ["action = 'tag'", "action = 'log'"];
    let for_all = ["action = 'defer'", "action = 'discard'", "action = 'quarantine'"];
    let recipients = ["recipients = ['r.test']", "recipients = ['u@r.test', 'q.test']"];
    let settings = table(&[
        perhaps(random, 4, &["kind = 'allow'"]),
        perhaps(random, 4, &actions).or(perhaps(random, 2, &for_all).filter(|_| !names_recipients)),
        perhaps(random, 6, &["final = true"]),
        perhaps(random, 6, &["headers = ['From']", "headers = ['Reply-To']", "headers = []"]),
        perhaps(random, 5, &recipients).filter(|_| names_recipients),
    ]);
    let words = ["OK", "OK", "OK", "OK", "DUNNO", "DUNNO", "BLOCK", "REJECT", "TAG", "WARN"];
    let words =
        [&words[..], if names_recipients { &[] } else { &["DISCARD", "DEFER", "HOLD"] }].concat();
    let line = |_| {
        let recipient = perhaps(random, 2, &NAMED_RECIPIENTS).filter(|_| names_recipients);
        let group = random.choice(targets).unwrap();
        let parts = [
            Some(pick(random, group).into()),
            recipient.map(|it| format!("recipient={it}")),
            perhaps(random, 3, &NETWORKS).map(|it| format!("client={it}")),
            perhaps(random, 6, &HELOS[..2]).map(|it| format!("helo={it}")),
            perhaps(random, 2, &words).map(Into::into),
        ];
        let line = parts.into_iter().flatten().collect::<Vec<String>>().join(" ");
        (!line.starts_with('*') || line.starts_with("*@") || line.contains('=')).then_some(line)
    };
    List { lines: (0..6).filter_map(line).collect(), unreadable: false, settings }
}

fn any_mail(random: &mut Rng) -> Mail {
    let mut headers = Vec::new();
    for (name, count) in [("From", 2), ("Reply-To", 4), ("Resent-From", 12), ("To", 12)] {
        let Some(first) = perhaps(random, count, &SENDERS[1..]) else { continue };
        let first = perhaps(random, 2, &NAMES).map_or(first.into(), |it| format!("{it} <{first}>"));
        headers.push(match perhaps(random, 5, &SENDERS[1..]) {
            Some(second) => format!("{name}: {first}, {second}"),
            None => format!("{name}: {first}"),
        });
    }
    headers.extend(OTHER_HEADERS.iter().filter(|_| one_in(random, 5)).map(|line| line.to_string()));
    let links: Vec<_> = LINKS.into_iter().filter(|_| one_in(random, 6)).collect();
    let client = (!one_in(random, 10)).then(|| pick(random, &CLIENTS));
    let name = client.and(random.choice(HOSTS)).filter(|_| !one_in(random, 5)).map(String::from);
    let (host, reverse) = if one_in(random, 4) { (None, name) } else { (name, None) };
    let count = random.usize(..4);
    let recipients = random.choose_multiple(RECIPIENTS.map(String::from), count);
    Mail {
        sender: Some(if one_in(random, 3) { "c@z.invalid" } else { pick(random, &SENDERS) }.into()),
        recipients,
        client: client.map(Into::into),
        host,
        reverse,
        body: links.join(" "),
        helo: (!one_in(random, 10)).then(|| pick(random, &HELOS).into()),
        logged_in: one_in(random, 25),
        headers,
        ..Mail::default()
    }
}

fn any_case(random: &mut Rng, targets: Targets) -> Case {
    let settings = table(&[
        perhaps(random, 30, &["dry_run = true"]),
        perhaps(random, 8, &["headers = ['From']"]),
        perhaps(random, 8, &["relays = ['198.51.100.0/24']", "relays = []"]),
        perhaps(random, 8, &["exempt.networks = ['192.0.2.128/25']"]),
        perhaps(random, 8, &["exempt.recipients = ['q.test', 'v@r.test']"]),
        perhaps(random, 8, &["exempt.authenticated = false"]),
    ]);
    let mut lists: Vec<_> = (0..random.usize(1..5)).map(|_| any_list(random, targets)).collect();
    lists[0].unreadable = one_in(random, 4);
    let mails = (0..40).map(|_| any_mail(random)).collect();
    Case { settings, lists, mails, ..Case::default() }
}

/// Gives some sender entries a `verified=`, and the mails their checks.
fn with_proof(random: &mut Rng, mut case: Case) -> Case {
    for list in &mut case.lists {
        list.unreadable = false;
        list.settings.extend(table(&[perhaps(random, 6, &["verified = true"])]));
        for line in &mut list.lines {
            let end = line.find(' ').unwrap_or(line.len());
            if SENDER_TARGETS.iter().chain(CATCH_ALLS).any(|target| *target == &line[..end])
                && let Some(value) = perhaps(random, 2, &["yes", "spf", "dkim", "no"])
            {
                line.insert_str(end, &format!(" verified={value}"));
            }
        }
    }
    let checks = [Check::Pass, Check::Pass, Check::Fail, Check::Fail, Check::Error];
    for mail in case.mails.iter_mut().skip(4) {
        mail.spf = random.choice(checks);
        for _ in 0..random.usize(..3) {
            let domain = pick(random, &["x.test", "s.x.test", "y.test", "z.invalid"]);
            mail.dkim.push((domain.into(), random.choice(checks).unwrap()));
        }
    }
    case
}

/// Counts the answers by their word. Fails with the first mail on which the two disagree.
fn compare(case: &Case, counts: &mut BTreeMap<&str, usize>) -> Result<(), (usize, String)> {
    let (judge, model) = (Judge::new(case), Model::new(case));
    for (number, mail) in case.mails.iter().enumerate() {
        let recipients = mail.each_recipient();
        for &to in &recipients {
            let verdict = judge.verdict(mail, to);
            *counts.entry(verdict).or_default() += 1;
            if !model.admits(mail, to, verdict) {
                let expected = model.verdict(mail, to);
                return Err((number, format!("for {to:?}, {verdict} and not {expected}")));
            }
        }
        if number == 0 {
            let envelope = mail.envelope();
            let alone = SENDERS.map(|sender| {
                judge.verdict(
                    &Mail { sender: Some(sender.into()), ..envelope.clone() },
                    recipients[0],
                )
            });
            let batch = judge.batch(&SENDERS, &envelope, recipients[0]);
            if batch != alone {
                return Err((number, format!("in a batch, {batch:?} and not {alone:?}")));
            }
        }
        let Delivery { words, fallback, .. } = judge.delivery(mail);
        *counts.entry("split").or_default() += usize::from(fallback.is_some());
        if !model.admits_delivery(mail, &words) {
            return Err((number, format!("{words:?} and not {:?}", model.delivery(mail))));
        }
        if !model.admits_fallback(mail, &words, fallback) {
            return Err((number, format!("{fallback:?} for all of {words:?}")));
        }
    }
    Ok(())
}

/// Drops every line and list that the disagreement does not need.
fn shrink(mut case: Case) -> Case {
    let keep_if_wrong = |case: &mut Case, change: &dyn Fn(&mut Case)| {
        let mut smaller = case.clone();
        change(&mut smaller);
        if compare(&smaller, &mut BTreeMap::new()).is_err() {
            *case = smaller;
        }
    };
    for list in (0..case.lists.len()).rev() {
        for line in (0..case.lists[list].lines.len()).rev() {
            keep_if_wrong(&mut case, &|it| drop(it.lists[list].lines.remove(line)));
        }
        keep_if_wrong(&mut case, &|it| it.lists[list].unreadable = false);
        keep_if_wrong(&mut case, &|it| drop(it.lists.remove(list)));
    }
    for key in case.settings.clone().keys() {
        keep_if_wrong(&mut case, &|it| drop(it.settings.remove(key)));
    }
    for header in (0..case.mails[0].headers.len()).rev() {
        keep_if_wrong(&mut case, &|it| drop(it.mails[0].headers.remove(header)));
    }
    case
}

fn agree_on(targets: Targets) {
    agree(|random| any_case(random, targets));
}

/// `VERDICT_SEEDS=5000` searches for longer.
fn agree(any_case: impl Fn(&mut Rng) -> Case) {
    let seeds = std::env::var("VERDICT_SEEDS").map_or(60, |count| count.parse().unwrap());
    let (mut counts, mut wrong) = (BTreeMap::new(), Vec::new());
    for seed in 0..seeds {
        let mut case = any_case(&mut Rng::with_seed(seed));
        if let Err((number, _)) = compare(&case, &mut counts) {
            case.mails = vec![case.mails.swap_remove(number)];
            let case = shrink(case);
            let (_, difference) = compare(&case, &mut counts).unwrap_err();
            wrong.push(format!("seed {seed}: bloomgate says {difference}\n{case}"));
            if wrong.len() == MOST_SHOWN {
                break;
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(counts.len() == 8 && counts.values().all(|count| *count > 0), "{counts:?}");
}

#[test]
fn verdicts_on_senders_agree_with_the_model() {
    agree_on(&[SENDER_TARGETS]);
}

#[test]
fn verdicts_with_catch_alls_agree_with_the_model() {
    agree_on(&[SENDER_TARGETS, SENDER_TARGETS, CATCH_ALLS]);
}

#[test]
fn verdicts_on_the_client_agree_with_the_model() {
    agree_on(&[CLIENT_TARGETS, CLIENT_TARGETS, HELO_TARGETS]);
}

#[test]
fn verdicts_on_the_content_agree_with_the_model() {
    agree_on(&[CONTENT_TARGETS, CONTENT_TARGETS, SENDER_TARGETS]);
}

#[test]
fn verdicts_on_all_fields_together_agree_with_the_model() {
    agree_on(&[
        SENDER_TARGETS,
        SENDER_TARGETS,
        CATCH_ALLS,
        CLIENT_TARGETS,
        HELO_TARGETS,
        CONTENT_TARGETS,
    ]);
}

#[test]
fn verdicts_that_rest_on_proof_agree_with_the_model() {
    let senders = [SENDER_TARGETS; 4];
    let targets =
        [&senders[..], &[CATCH_ALLS, CLIENT_TARGETS, HELO_TARGETS, CONTENT_TARGETS]].concat();
    agree(|random| {
        let case = any_case(random, &targets);
        with_proof(random, case)
    });
}
