//! `bloomgate export`

use super::Folder;

const BLOCK: &str = "\
Spammer@Example.com
news+promo@example.com
spam.test
@itself.test
.below.test
winner@
<>
good.spam.test DUNNO
friend@spam.test OK
late@example.com 450 4.7.1 Come back later
held.test HOLD
only.test recipient=me@own.test
* client=192.0.2.0/24
";
const PATTERNS: &str = "/^vip/ OK\n/^(vip|offer)[0-9]/ REJECT no offers\nads*@*\n";
const SENDERS: &str = "spammer+x@example.com news@example.com news+promo@example.com a@spam.test \
    a@x.spam.test a@good.spam.test friend@spam.test a@itself.test a@x.itself.test a@below.test \
    a@x.below.test winner@any.test <> late@example.com a@held.test a@only.test vip1@any.test \
    offer1@any.test ads1@any.test clean@any.test";

/// Verdicts and actions, without the names of lists and entries.
fn verdicts(folder: &Folder, lists: &str) -> Vec<String> {
    let situations = ["", "--recipient me@own.test", "--client 192.0.2.7"];
    let ask = |situation| folder.run(&format!("check --json {lists} {situation} {SENDERS}")).out;
    let answers = situations.map(ask).concat();
    let essence = |line: &str| {
        let answer: serde_json::Value = serde_json::from_str(line).unwrap();
        format!("{} {} {}", answer["address"], answer["verdict"], answer["action"])
    };
    let verdicts: Vec<_> = answers.lines().map(essence).collect();
    assert!(verdicts.iter().any(|one| one.contains("reject")), "{answers}");
    verdicts
}

#[test]
fn every_form_of_export_gives_the_same_verdicts() {
    let folder = Folder::with(&[("block", BLOCK)]);
    let expected = verdicts(&folder, "--list block");
    for form in ["plain", "fingerprints", "sha1", "sha256"] {
        let exported = folder.run(&format!("export block --as {form}")).out;
        assert_eq!(exported.contains("spam.test"), form == "plain", "{exported}");
        folder.write("copy", exported);
        assert_eq!(verdicts(&folder, "--list copy"), expected, "{form}");
    }
}

#[test]
fn a_hash_is_that_of_the_canonical_key_and_keeps_its_reach() {
    let folder = Folder::with(&[("one", "@Example.COM REJECT no")]);
    let exported = folder.run("export one --as sha1").out;
    assert_eq!(exported, "0caaf24ab1a0c33440c06afe99df986365b0781f reach=itself REJECT no\n");
}

#[test]
fn a_hashed_export_warns_of_the_lines_that_stay_readable() {
    let folder = Folder::with(&[("block", BLOCK), ("bare", "a@spam.test\nheld.test HOLD")]);
    assert!(folder.run("export block --as sha256").err.contains("lines that have them: 3"));
    assert_eq!(folder.run("export block").err, "");
    assert_eq!(folder.run("export bare --as sha256").err, "");
}

#[test]
fn patterns_keep_their_order_and_are_not_dropped_silently() {
    let folder = Folder::with(&[("block", &format!("{BLOCK}{PATTERNS}"))]);
    assert_eq!(folder.run("compile block -o index").status, 0);
    folder.write("copy", folder.run("export index").out);
    assert_eq!(verdicts(&folder, "--list copy"), verdicts(&folder, "--list block"));

    let refused = folder.run("export block --as sha256");
    assert_eq!((refused.status, &*refused.out), (2, ""));
    assert!(refused.err.contains("block:14") && refused.err.contains("--without-patterns"));
    let partial = folder.run("export block --as sha256 --without-patterns");
    assert_eq!(partial.out.lines().count(), BLOCK.lines().count());
    assert!(partial.err.contains("patterns left out: 3"), "{}", partial.err);
}

#[test]
fn raw_fingerprints_hold_only_plain_entries() {
    let folder =
        Folder::with(&[("plain", "spammer@example.com\nspam.test\nwinner@"), ("block", BLOCK)]);
    let raw = folder.run("export plain --as binary").bytes;
    assert_eq!(raw.len(), 24);
    folder.write("raw", raw);
    assert_eq!(
        verdicts(&folder, "--list raw --format fingerprints"),
        verdicts(&folder, "--list plain")
    );
    let refused = folder.run("export block --as binary");
    assert_eq!((refused.status, refused.bytes.len()), (2, 0));
}

#[test]
fn a_set_up_is_merged_only_where_its_verdicts_stay_the_same() {
    let config = "[[list]]\nsource = 'block'\n[[list]]\nsource = 'allow'\nkind = 'allow'\n";
    let folder = Folder::with(&[
        ("block", "spam.test\nspammer@example.com"),
        ("allow", "friend@spam.test"),
        ("stop", "x.spam.test DUNNO"),
        ("same.toml", config),
        ("mixed.toml", &format!("{config}[[list]]\nsource = 'stop'\naction = 'tag'\n")),
    ]);
    folder.write("copy", folder.run("export --config same.toml").out);
    assert_eq!(verdicts(&folder, "--list copy"), verdicts(&folder, "--config same.toml"));
    assert!(folder.run("export --config mixed.toml").err.contains("export each with --name"));
    assert!(folder.run("export block stop").err.contains("stop:1: DUNNO"));
    assert_eq!(folder.run("export --config mixed.toml --name allow").out, "friend@spam.test OK\n");
}

#[test]
fn an_export_warns_that_it_drops_expiries() {
    let table = "email,expires\na@x.test,2200-01-01\n";
    let folder = Folder::with(&[("timed.csv", table), ("plain", "a@x.test\n")]);
    assert!(folder.run("export timed.csv").err.contains("rows that expire"));
    assert_eq!(folder.run("export plain").err, "");
}

#[test]
fn every_field_reads_back_with_the_same_meaning() {
    let keys = "\
192.0.2.0/25\n192.0.2.7 OK\n203.0.113.10-203.0.113.40 HOLD\n2001:db8::/32\nclient:.pool.test
helo:@bot.test DEFER\nhelo:[198.51.100.1]\nlink:evil.test\nlink:drop@box.test\nlink:198.51.100.2
link:1234567890123456\nclient:1234567890123456\n";
    let patterns =
        "name:\"Jane#Doe\"\nsubject:\"zq=\\\"\" TAG\nheader:/^X-Zq:/ REJECT no\nhelo:*.a.*\n";
    let values = "192.0.2.1 192.0.2.7 203.0.113.40 203.0.113.41 2001:db8::1 client:pool.test \
        client:a.pool.test helo:bot.test helo:a.bot.test helo:[198.51.100.1] link:a.evil.test \
        link:drop@box.test link:198.51.100.2 198.51.100.2 evil.test drop@box.test name:jane#doe \
        subject:zq=\"7 header:X-Zq:7 helo:b.a.test";
    let folder = Folder::with(&[("keys", keys), ("all", &[keys, patterns].concat())]);
    let verdicts = |list: &str| {
        let ran = folder.run(&format!("check --json --list {list} {values}"));
        assert_eq!(ran.err, "");
        let essence = |line: &str| {
            let answer: serde_json::Value = serde_json::from_str(line).unwrap();
            format!("{} {}", answer["field"], answer["action"])
        };
        ran.out.lines().map(essence).collect::<Vec<_>>()
    };
    assert_eq!(verdicts("all").iter().filter(|one| *one != "null null").count(), 13);
    for (list, form) in [("all", "plain"), ("keys", "fingerprints"), ("keys", "sha1")] {
        let exported = folder.run(&format!("export {list} --as {form}"));
        assert_eq!(exported.out.contains("evil.test"), form == "plain");
        assert_eq!(exported.err.contains("networks have no hash"), form != "plain");
        folder.write("copy", exported.out);
        assert_eq!(verdicts("copy"), verdicts(list), "{form}");
    }
    for line in ["link:evil.test", "192.0.2.7"] {
        folder.write("one", line);
        assert!(folder.run("export one --as binary").err.contains("hold no field"), "{line}");
    }
}

#[test]
fn tables_of_regexes_are_merged_if_their_fields_differ() {
    let folder =
        Folder::with(&[("header_checks", "/^X-Zq:/ REJECT"), ("helo_access", "/^zq/ REJECT")]);
    let merged = folder.run("export header_checks helo_access").out;
    assert_eq!(merged, "header:/^X-Zq:/ REJECT\nhelo:/^zq/ REJECT\n");
}
