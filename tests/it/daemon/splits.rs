//! Recipients who fare differently, behind a client that retries as mail servers do.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use fastrand::Rng;

use crate::support::milter::{Handled, Mail, Milter, STALWART};
use crate::support::{Daemon, Site, connect};

/// The local part of a recipient says what it has chosen.
const BLOCKS: &str = "pest.test recipient=blocks.test\nall.test\nall.test recipient=allows.test OK\n\
                      bulk.test recipient=tags.test TAG\npest.test recipient=tags.test TAG";
const DOMAINS: [&str; 4] = ["plain.test", "blocks.test", "allows.test", "tags.test"];
const ANN: &str = "<ann@blocks.test>";
const BOB: &str = "<bob@plain.test>";

pub fn site() -> Site {
    Site::blocking(BLOCKS, "")
}

pub fn from_pest<'a>(recipients: &'a [&'a str]) -> Mail<'a> {
    let headers = &[("From", "a@pest.test"), ("Message-ID", "<1@pest.test>")];
    Mail { recipients, headers, ..Mail::from("<bounce@mailer.test>") }
}

fn outcome(handled: &Handled) -> String {
    format!("{} {}", handled.verdict.split(" (ref").next().unwrap(), handled.edits.join("; "))
}

/// What each recipient gets in the end, and the number of attempts. Each is a new connection, to
/// the next of the nodes.
pub fn deliver(nodes: &[&Daemon], mail: Mail) -> (BTreeMap<String, String>, usize) {
    let (mut left, mut results) = (mail.recipients.to_vec(), BTreeMap::new());
    for (attempt, node) in (1..=8).zip(nodes.iter().cycle()) {
        let handled = node.milter().send(Mail { recipients: &left, ..mail });
        let postponed = handled.refused.iter().filter(|reply| reply.starts_with("452 4.5.3"));
        assert!(postponed.count() <= 9, "{handled:?}");
        let mut replies = handled.refused_positions.iter().zip(&handled.refused).peekable();
        let mut again = Vec::new();
        for (position, &recipient) in left.iter().enumerate() {
            let refusal = replies.next_if(|(at, _)| **at == position);
            let own = refusal.map(|(_, it)| Handled { verdict: it.clone(), ..Handled::default() });
            match outcome(own.as_ref().unwrap_or(&handled)) {
                result if result.starts_with('4') => again.push(recipient),
                result => _ = results.insert(recipient.to_owned(), result),
            }
        }
        left = again;
        if left.is_empty() {
            return (results, attempt);
        }
    }
    panic!("still waiting: {left:?}");
}

#[test]
fn each_recipient_gets_what_it_gets_alone() {
    let daemon = site().serve(&["milter"]);
    let (random, mut most_attempts) = (&mut Rng::with_seed(14), 0);
    for number in 0..60 {
        let usual = random.choice(DOMAINS).unwrap();
        let mut recipients: Vec<_> =
            (0..random.usize(1..42)).map(|n| format!("<u{n}@{usual}>")).collect();
        for n in 0..random.usize(..9) {
            let user = if n == 3 { "abuse".into() } else { format!("v{n}") };
            recipients.push(format!("<{user}@{}>", random.choice(DOMAINS).unwrap()));
        }
        random.shuffle(&mut recipients);
        let recipients: Vec<_> = recipients.iter().map(String::as_str).collect();
        let [sender, author] = [(); 2].map(|()| {
            let domain = random.choice(["pest", "all", "bulk", "clean", "clean"]).unwrap();
            format!("<s{number}@{domain}.test>")
        });
        let mail =
            Mail { recipients: &recipients, headers: &[("From", &author)], ..Mail::from(&sender) };
        let (results, attempts) = deliver(&[&daemon], mail);
        for recipient in &recipients {
            let alone = daemon.milter().send(Mail { recipients: &[recipient], ..mail });
            assert_eq!(results[*recipient], outcome(&alone), "{sender} {author} {recipients:?}");
        }
        let is_alike = results.values().all(|it| Some(it) == results.values().next());
        assert!(attempts == 1 || !is_alike || !sender.contains("clean"), "{results:?}");
        most_attempts = most_attempts.max(attempts);
    }
    assert!((3..=5).contains(&most_attempts), "{most_attempts}");
}

#[test]
fn those_who_get_the_mail_go_first_and_nobody_is_held_back_twice() {
    let daemon = site().serve(&["milter"]);
    let send = |recipients| daemon.milter().send(from_pest(recipients));
    assert!(send(&[ANN, BOB]).verdict.starts_with("451 "));
    let retry = send(&[ANN, BOB]);
    assert_eq!((&*retry.verdict, &*retry.refused_positions), ("accept", &[0][..]));
    assert!(send(&[ANN]).verdict.starts_with("550 5.7.1"));
    assert!(
        daemon.log_line("step=deferred").contains("recipient=<ann@blocks.test>,<bob@plain.test>")
    );

    assert!(send(&[ANN, BOB]).verdict.starts_with("451 "));
    assert!(send(&[ANN]).verdict.starts_with("452 "));
    assert!(send(&[ANN]).verdict.starts_with("550 5.7.1"));
}

#[test]
fn a_retry_on_a_connection_whose_452s_went_to_other_mail_is_deferred_again() {
    let daemon = site().serve(&["milter"]);
    assert!(daemon.milter().send(from_pest(&[ANN, BOB])).verdict.starts_with("451 "));
    let mut reused = daemon.milter();
    let recipients = [&[BOB][..], &["<cy@tags.test>"; 9]].concat();
    let other = reused.send(Mail { recipients: &recipients, ..Mail::from("<a@bulk.test>") });
    assert_eq!(other.refused.len(), 9);
    let retry = reused.send_next(from_pest(&[ANN, BOB]));
    assert!(retry.verdict.starts_with("451 ") && retry.refused.is_empty(), "{retry:?}");
    let (results, attempts) = deliver(&[&daemon], from_pest(&[ANN, BOB]));
    assert!(results[ANN].starts_with("550 ") && attempts == 2, "{results:?}");
}

#[test]
fn the_retry_is_known_in_a_new_wrapper_and_from_another_client_and_then_forgotten() {
    let daemon = site().serve(&["milter"]);
    let mail = |sender, client| Mail { sender, client, ..from_pest(&[BOB, ANN]) };
    let first = daemon.milter().send(mail("<prvs=0123abcdef=news@mailer.test>", "192.0.2.1"));
    assert!(first.verdict.starts_with("451 "));
    let wrapped = mail("<SRS0=HH=TT=mailer.test=news@forwarder.test>", "192.0.2.2");
    assert_eq!(deliver(&[&daemon], wrapped).1, 2);
    let clean = Mail { headers: &[], ..mail("<news@mailer.test>", "192.0.2.1") };
    assert_eq!(deliver(&[&daemon], clean).1, 1);
}

#[test]
fn without_a_split_a_common_block_refuses_and_any_other_tags() {
    let daemon = site().serve(&["milter"]);
    let mut stalwart = Milter::new(connect(&daemon.socket("milter")), STALWART);
    let tagged = stalwart.send(from_pest(&[ANN, BOB]));
    assert_eq!(outcome(&tagged), "accept h X-Bloomgate listed");
    daemon.log_line("cannot postpone single recipients");
    assert!(daemon.log_line("outcome=not-split").contains("recipient=<ann@blocks.test>"));
    assert!(stalwart.send(from_pest(&[ANN, "<abuse@plain.test>"])).is_rejected());

    let many: Vec<_> = (0..20).map(|n| format!("<u{n}@{}>", DOMAINS[n % 2])).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    assert_eq!(outcome(&daemon.milter().send(from_pest(&many))), "accept h X-Bloomgate listed");
    daemon.log_line("too many of them differ");
}

#[test]
fn by_policy_no_action_for_a_whole_message_reaches_a_recipient_who_differs() {
    let lines = "bulk.test TAG\ndrop.test DISCARD\nhold.test HOLD\n* recipient=ann@rcpt.test client=192.0.2.1 OK";
    let daemon = Site::blocking(lines, "").serve(&["policy"]);
    let mut policy = daemon.policy();
    let mut ask = |instance: &str, sender, user: &str| {
        let recipient = &format!("{user}@rcpt.test");
        let client = [("client_address", "192.0.2.1"), ("client_port", instance)];
        let own = [("instance", instance), ("sender", sender), ("recipient", recipient)];
        policy.ask(&[&client[..], &own].concat()).split(' ').next().unwrap().to_owned()
    };
    for (sender, action) in
        [("a@bulk.test", "PREPEND"), ("a@drop.test", "FILTER"), ("a@hold.test", "HOLD")]
    {
        assert_eq!(
            ["bob", "ann"].map(|user| ask(&format!("1{sender}"), sender, user)),
            [action, "452"]
        );
        assert_eq!(
            ["ann", "bob"].map(|user| ask(&format!("2{sender}"), sender, user)),
            ["DUNNO", "452"]
        );
    }
    let mut past_nine = |instance, sender, first, other| {
        ask(instance, sender, first);
        (0..10).map(|_| ask(instance, sender, other)).last().unwrap()
    };
    assert_eq!(past_nine("3", "a@drop.test", "ann", "bob"), "PREPEND");
    assert_eq!(past_nine("4", "a@drop.test", "bob", "ann"), "452");
    assert_eq!(past_nine("5", "a@hold.test", "bob", "ann"), "452");
    // Postfix hangs up at the twentieth, so the retry must not go the same way.
    for (sender, action) in [("a@drop.test", "FILTER"), ("a@hold.test", "HOLD")] {
        let retry = ["bob", "ann"].map(|user| ask(&format!("6{sender}"), sender, user));
        assert_eq!(retry, ["452", "DUNNO"]);
        assert_eq!(ask(&format!("7{sender}"), sender, "bob"), action);
    }
    // Ten are withheld and ten differ. The retry, if Postfix has hung up, cannot be split either.
    for (sender, action) in [("b@drop.test", "FILTER"), ("b@hold.test", "HOLD")] {
        let users = (0..10).map(|n| format!("u{n}")).chain(vec!["ann".to_owned(); 10]);
        let mut attempt = |number| -> Vec<_> {
            users.clone().map(|user| ask(&format!("{number}{sender}"), sender, &user)).collect()
        };
        assert_eq!(attempt(8), [[action; 10], ["452"; 10]].concat());
        assert_eq!(attempt(9), [&["452"; 9][..], &["PREPEND"], &["DUNNO"; 10]].concat());
    }
}

#[test]
fn by_policy_a_discard_ends_the_questions_only_where_no_recipient_can_differ() {
    for (settings, action) in [("", "FILTER discard:"), ("exempt.recipients = []", "DISCARD ")] {
        let daemon = Site::blocking("drop.test DISCARD", settings).serve(&["policy"]);
        let request = [("instance", "1"), ("sender", "a@drop.test"), ("recipient", "b@rcpt.test")];
        assert!(daemon.policy().ask(&request).starts_with(action));
    }
}

#[test]
fn a_mail_server_that_connects_anew_for_each_request_keeps_the_turns() {
    let daemon = site().serve(&["policy"]);
    let ask = |own: &[(&str, &str)]| {
        daemon
            .policy()
            .ask(&[&[("sender", "a@mailer.test"), ("headers_follow", "yes")], own].concat())
    };
    let headers = &BASE64.encode(b"From: a@pest.test\n");
    let both = [("recipients", "bob@plain.test,ann@blocks.test"), ("headers", headers)];
    assert!(ask(&both).starts_with("451 "));
    assert_eq!(ask(&[("recipient", "bob@plain.test")]), "DUNNO\nturns=0.0");
    let second =
        ask(&[("recipient", "ann@blocks.test"), ("turns", "0.0"), ("recipient_count", "1")]);
    assert!(second.starts_with("452 ") && second.ends_with("\nturns=1.0"), "{second}");
    // This one has not passed the 452 on, and is not deferred for ever.
    assert_eq!(ask(&both), "PREPEND X-Bloomgate: listed");
}
