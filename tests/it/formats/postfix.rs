//! A real Postfix and bloomgate, given the same tables.

use std::process::Command;

use fastrand::Rng;

use crate::support::postfix::Postfix;
use crate::support::{Site, run};

const USERS: [&str; 6] = ["ann", "ann+news", "bob", "bob+x", "c.d", "ann2"];
const DOMAINS: [&str; 7] =
    ["a.test", "x.a.test", "y.x.a.test", "xa.test", "b.example", "x.b.example", "c.example"];

/// The table's type in Postfix, its format here, and its lines.
struct Table(&'static str, &'static str, String);

fn addresses() -> impl Iterator<Item = String> {
    USERS.iter().flat_map(|user| DOMAINS.map(|domain| format!("{user}@{domain}")))
}

/// Each refusal has a text of its own, so that the line which decided can be compared.
fn action(rng: &mut Rng, number: usize) -> String {
    match rng.usize(..8) {
        0 => "OK".into(),
        1 => "dunno".into(),
        2 => "DUNNO".into(),
        3 => format!("450 4.7.1 rule-{number}."),
        4 => format!("550 rule-{number}."),
        5 => format!("DEFER rule-{number}."),
        6 => format!("reject two\n# comment\n\tlines, rule-{number}."),
        _ => format!("REJECT rule-{number}."),
    }
}

fn lines(mut keys: Vec<String>, rng: &mut Rng) -> String {
    rng.shuffle(&mut keys);
    keys.truncate(keys.len() * 2 / 5);
    let line = |(number, key): (usize, String)| {
        let gap = rng.choice([" ", "\t", "    ", "\n  "]).unwrap();
        format!("{key}{gap}{}\n", action(rng, number))
    };
    keys.into_iter().enumerate().map(line).collect()
}

fn access_table(rng: &mut Rng) -> Table {
    let others = DOMAINS.into_iter().chain(["test", "example", "<>"]).map(String::from);
    let keys = addresses().chain(USERS.map(|user| format!("{user}@"))).chain(others);
    let keys = keys.map(|key| if rng.bool() { key.to_uppercase() } else { key }).collect();
    Table("lmdb", "access", lines(keys, rng))
}

fn regex_table(kind: &'static str, rng: &mut Rng) -> Table {
    let starts = ["^ann@", "^ann[[:digit:]]?@", "^(bob|c\\.d)@", "^[^a]+@", "@", "^\\w{3}@", "N@"];
    let ends = ["a\\.test$", "(.*\\.)?a\\.test$", "x.*", "[bc]\\.example$", ".\\.[a-z]+\\."];
    let keys = starts.iter().flat_map(|start| ends.map(|end| format!("/{start}{end}/")));
    Table(kind, kind, lines(keys.collect(), rng))
}

/// `pass`, or the first digit of the reply code with the rule's text.
fn essence(reply: &str) -> String {
    let rule = reply.split_once("rule-").and_then(|(_, rest)| rest.split_once('.'));
    match &reply[..1] {
        "2" | "D" => "pass".into(),
        class => format!("{class} {}", rule.unwrap_or_else(|| panic!("{reply}")).0),
    }
}

/// For each table and sender, what Postfix says and what bloomgate says.
fn verdicts(tables: &[Table], senders: &[String]) -> Vec<Vec<[String; 2]>> {
    let files = Site::new("", &[("main.cf", "compatibility_level=3.6\n")]);
    let (mut classes, mut choices, mut settings) = (Vec::new(), Vec::new(), String::new());
    for (number, Table(kind, _, lines)) in tables.iter().enumerate() {
        let name = format!("table{number}");
        files.write(&name, lines);
        if *kind == "lmdb" {
            let mut postmap = Command::new("/usr/sbin/postmap");
            postmap.args(["-c", ".", &format!("lmdb:{name}")]).current_dir(files.path(""));
            run(&mut postmap, "").ok();
        }
        settings += &format!("{name}=check_sender_access {kind}:{}\n", files.path(&name).display());
        choices.push(format!("{name}@rcpt.test={name}"));
        classes.push(name);
    }
    let postfix = Postfix::start(&format!(
        "{settings}recipient_delimiter=+\nsmtpd_restriction_classes={}\n\
         smtpd_recipient_restrictions=check_recipient_access inline:{{{}}}\n\
         smtpd_hard_error_limit=99999\nsmtpd_soft_error_limit=99999\nsmtpd_junk_command_limit=99999",
        classes.join(","),
        choices.join(","),
    ));
    let mut smtp = postfix.client("");
    let ask_both = |(Table(_, format, lines), name): (&Table, &String)| {
        let list = format!("[[list]]\nsource = 'table'\nformat = '{format}'");
        let daemon = Site::new(&list, &[("table", lines)]).serve(&["policy"]);
        let mut policy = daemon.policy();
        let ask = |sender: &String| {
            smtp.expect(&format!("MAIL FROM:<{sender}>"), "250");
            let reply = smtp.command(&format!("RCPT TO:<{name}@rcpt.test>"));
            smtp.expect("RSET", "250");
            [essence(&reply), essence(&policy.sender(sender))]
        };
        senders.iter().map(ask).collect()
    };
    tables.iter().zip(&classes).map(ask_both).collect()
}

#[track_caller]
fn assert_agreement(tables: &[Table], senders: &[String]) {
    let verdicts = verdicts(tables, senders);
    for (Table(kind, _, lines), verdicts) in tables.iter().zip(&verdicts) {
        for (sender, [postfix, bloomgate]) in senders.iter().zip(verdicts) {
            assert_eq!(postfix, bloomgate, "<{sender}> in this {kind} table:\n{lines}");
        }
    }
    for start in ["pass", "4", "5"] {
        assert!(verdicts.iter().flatten().any(|[verdict, _]| verdict.starts_with(start)));
    }
}

#[test]
#[ignore = "needs Postfix with lmdb, and root"]
fn access_tables_give_the_verdicts_of_postfix() {
    let mut rng = Rng::with_seed(1);
    let tables: Vec<_> = (0..12).map(|_| access_table(&mut rng)).collect();
    let others = ["", "ANN@A.test", "bob+other@a.test", "new@deep.y.x.a.test", "ann@other.invalid"];
    assert_agreement(&tables, &addresses().chain(others.map(String::from)).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs Postfix with pcre, and root"]
fn regex_tables_give_the_verdicts_of_postfix() {
    let mut rng = Rng::with_seed(2);
    let kinds = ["regexp", "pcre"].repeat(4);
    let tables: Vec<_> = kinds.into_iter().map(|kind| regex_table(kind, &mut rng)).collect();
    assert_agreement(&tables, &addresses().filter(|one| !one.contains('+')).collect::<Vec<_>>());
}

/// The table in `docs/migration.md`.
#[test]
#[ignore = "needs Postfix with lmdb, and root"]
fn the_documented_differences_from_postfix_are_real() {
    let (blocks, passes) = ("5 1", "pass");
    let differences = [
        ("lmdb", ".a.test REJECT rule-1.", "ann@x.a.test", [passes, blocks]),
        ("lmdb", "@a.test REJECT rule-1.", "ann@a.test", [passes, blocks]),
        ("lmdb", "*@a.test REJECT rule-1.", "ann@a.test", [passes, blocks]),
        ("lmdb", "zq.ann@gmail.com REJECT rule-1.", "zqann@gmail.com", [passes, blocks]),
        ("lmdb", "a.test REJECT rule-1.", "SRS0=ab=CD=a.test=ann@b.test", [passes, blocks]),
        ("lmdb", "a.test REJECT rule-1.\na.test OK", "ann@a.test", [blocks, passes]),
        ("regexp", "/^ann@/ REJECT rule-1.", "ann+news@a.test", [passes, blocks]),
        ("regexp", "/./ REJECT rule-1.", "", [blocks, passes]),
        ("regexp", "/^ANN@/i REJECT rule-1.", "ann@a.test", [passes, blocks]),
    ];
    let table = |&(kind, lines, ..): &(_, &str, _, _)| Table(kind, "auto", format!("{lines}\n"));
    let senders = differences.map(|(_, _, sender, _)| sender.to_owned());
    let verdicts = verdicts(&differences.each_ref().map(table), &senders);
    for (at, (_, lines, _, expected)) in differences.into_iter().enumerate() {
        assert_eq!(verdicts[at][at], expected, "{lines}");
    }
}
