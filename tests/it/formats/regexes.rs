//! Regex lines, as in Postfix's regexp and pcre tables and in rspamd's maps.

use std::process::Command;

use bloomgate::entry::{Field, FieldSet, Target};
use bloomgate::list::{Format, ReadOptions, parse_entry};
use bloomgate::pattern::PatternSet;
use fastrand::Rng;

use super::{Folder, Read, read, read_as, try_read};
use crate::support::{Site, run};

#[test]
fn posix_and_pcre_syntax_is_translated() {
    let pcre = "/\\Qa.b\\E@x\\Z/ REJECT\n/a{,2}[\\w-.]{/A OK\n/a b/x REJECT\n|a/b| REJECT\n";
    let entries =
        ["/a\\.b@x$/ REJECT", "/^(?:a{0,2}[\\w\\-.]\\{)/ OK", "/(?x)a b/ REJECT", "/a\\/b/ REJECT"];
    read("senders.pcre", pcre).assert_clean(&entries);
    let posix = "/^[[:digit:]\\]+@/ REJECT\n/\\d/ REJECT\n";
    read_as(Format::Regexp, posix)
        .assert(&["/^[[:digit:]\\\\]+@/ REJECT"], &[(2, "only the letter")]);
}

#[test]
fn a_block_that_cannot_be_honoured_is_left_out() {
    let table = "\
/(a)\\1/ REJECT
/unclosed( / REJECT
if /(y)\\1/
/^a/ REJECT
endif
/^last@/ REJECT
!/^friend@/
";
    let problems = [(1, "back-ref"), (2, "not valid"), (4, "the if above"), (7, "an exception")];
    read("table.pcre", table).assert(&["/^last@/ REJECT"], &problems);
}

#[test]
fn a_lost_exception_does_not_let_later_lines_block_more() {
    let widened = read("table.pcre", "/^(.)\\1@x/ OK\n/\\.test$/ REJECT\n");
    widened.assert(&["/^(.)(?:.*)@x/ DUNNO", "/\\.test$/ REJECT"], &[(1, "back-ref")]);
    for exception in ["!/^(.)\\1/", "/^(?!(.)\\1)/"] {
        let negated = read("table.pcre", format!("{exception} OK\n/\\.test$/ REJECT\n"));
        negated.assert(&[], &[(1, "back-ref"), (2, "exception above")]);
    }
}

#[test]
fn an_if_block_holds_across_batches() {
    let filler = format!("# {}\n", "x".repeat(1000)).repeat(100) + "/^b/ REJECT\n";
    let read = read("table.pcre", format!("if /@y/\n{}endif\n/^c/ REJECT\n", filler.repeat(30)));
    let mut entries = vec!["/^(?=.*(?:@y)).*(?:^b)/ REJECT"; 30];
    entries.push("/^c/ REJECT");
    read.assert_clean(&entries);
}

#[test]
fn a_regex_that_begins_with_a_headers_name_is_a_header_entry() {
    let headers = r"^Subject:.*x ^(From|To): ^X-Mailer:\s (?i)^list-id: Subject:.*x ^X-Spam-.*:\s
        ^Subject\s*: ^(?:From:|Sender:).*x ^[Ss]ubject:";
    for regex in headers.split_whitespace() {
        read("list", format!("/{regex}/")).assert_clean(&[&format!("header:/{regex}/")]);
    }
    for regex in
        r"^subject@ ^a(?:b|c)@ ^a[[:digit:]]+@ ^mailto:a ^a@\[ipv6: ^(From:|ann@)".split(' ')
    {
        let line = format!("/{regex}/");
        read("list", &line).assert_clean(&[&line]);
    }
}

fn read_field(field: Field, format: Format, content: &str) -> Read {
    let options = ReadOptions { format, fields: FieldSet::of(field), ..Default::default() };
    try_read("list", content, &options).unwrap()
}

#[test]
fn flags_mean_what_they_do_in_the_tables_own_program() {
    read("header_checks", "/^To: A/i REJECT\n/^To: B/ REJECT\nheader:/^To: C/i REJECT\n")
        .assert_clean(&[
            "header:/(?-i)^To: A/ REJECT",
            "header:/^To: B/ REJECT",
            "header:/^To: C/ REJECT",
        ]);
    read_field(Field::Subject, Format::Rspamd, "/WIN/\n/für/iu\n/a b/ix\n").assert_clean(&[
        "subject:/(?-i)WIN/",
        "subject:/für/",
        "subject:/(?x)a b/",
    ]);
    let subjects = ReadOptions { fields: FieldSet::of(Field::Subject), ..Default::default() };
    try_read("own.txt", "/WIN/\n", &subjects).unwrap().assert_clean(&["subject:/WIN/"]);
    try_read("a.map", "/WIN/\n", &subjects).unwrap().assert_clean(&["subject:/(?-i)WIN/"]);
    read_field(Field::Header, Format::Rspamd, "/A: ü[\\r\\n]/iu\n/a\\nb/i\n")
        .assert(&["header:/(?u)A: ü$/"], &[(2, "line break")]);
    read("helo_access.pcre", "/^dsl[a-zA-Z]/i REJECT\n/^[A-Z]+$/i REJECT\n")
        .assert(&["helo:/^dsl[a-zA-Z]/ REJECT"], &[(2, "capitals")]);
}

#[test]
fn a_rule_that_can_match_only_capitals_is_reported() {
    let kept =
        ["/^(?-i:sales)@EXAMPLE/ REJECT", "/(?-i)^SALES@|^spam@/ REJECT", "/^A-info@/ REJECT"];
    let rules = format!("/^(?-i)SALES@/ REJECT\n/^(?-i:[A-Z]+)@/ REJECT\n{}\n", kept.join("\n"));
    read("senders.pcre", &rules).assert(&kept, &[(1, "capitals"), (2, "capitals")]);
}

#[test]
fn a_rule_against_senders_in_capitals_does_not_block_all_others() {
    read("senders.pcre", "/^[A-Z]+@/i REJECT\n/^[Ss]pam@/i REJECT\n/^[A-Z]{9}@/ REJECT\n")
        .assert(&["/^[Ss]pam@/ REJECT", "/^[A-Z]{9}@/ REJECT"], &[(1, "capitals")]);
    let rules = "/^[A-Z][a-z]+@/i REJECT\n/^[[:upper:]]+@/i REJECT\n/^x[[:upper:]a-z]@/i REJECT\n";
    read("senders.pcre", rules)
        .assert(&["/^x[[:upper:]a-z]@/ REJECT"], &[(1, "capitals"), (2, "capitals")]);
}

#[test]
fn an_escaped_bracket_means_what_it_does_in_the_tables_own_program() {
    let line = "/\\<bad/ REJECT\n";
    read("table.pcre", line).assert_clean(&["/<bad/ REJECT"]);
    read("table.regexp", line).assert_clean(&["/\\b{start}bad/ REJECT"]);
    read("header_checks", line)
        .assert(&["header:/(?:<|\\b{start})bad/ REJECT"], &[(1, "both count")]);
}

#[test]
fn a_reply_cites_no_group() {
    for (written, sent) in [
        ("Bad name (${1})", "Bad name"),
        ("Bad name: $1", "Bad name"),
        ("Name \"$(1)\" is bad", "Name is bad"),
        ("No $1 here", "No ... here"),
        ("No $100 or $$ here", "No $100 or $ here"),
    ] {
        let read = read("helo_access.pcre", format!("/(a)/ REJECT {written}"));
        read.assert_clean(&[&format!("helo:/(a)/ REJECT {sent}")]);
    }
}

#[test]
fn a_comment_in_an_extended_regex_ends_with_it() {
    let table = "!/^a[#] # ours # all/x REJECT\n/b # two/Ax REJECT\n\
                 if /(?x)c # three/\n/d # four/x REJECT\nendif\n";
    read("senders.pcre", table).assert_clean(&[
        "/^(?!.*(?:(?x)^a[\\#] ))/ REJECT",
        "/^(?:(?x)b )/ REJECT",
        "/^(?=.*(?:(?x)c )).*(?:(?x)d )/ REJECT",
    ]);
}

#[test]
fn a_rule_that_clashes_with_its_condition_is_reported_at_its_line() {
    read("senders.pcre", "if /(?P<n>a)/\n/(?P<n>b)/ REJECT\nendif\n/c/ REJECT\n")
        .assert(&["/c/ REJECT"], &[(2, "not valid")]);
}

#[test]
fn a_dollar_in_a_reply_outlasts_an_export() {
    let lines = "/(a)@/ REJECT pay $$1\n!/^b@/ REJECT pay $1\nhelo:/c/ REJECT $$$$ for you\n";
    let site = crate::support::Site::blocking(lines, "");
    read("copy.txt", site.run(&["export"]).ok()).assert_clean(&[
        "/(a)@/ REJECT pay $1",
        "/^(?!.*(?:^b@))/ REJECT pay $1",
        "helo:/c/ REJECT $$ for you",
    ]);
}

#[test]
fn what_only_the_mail_server_can_do_is_reported() {
    let table = r#"/^\s*Content-(Disposition|Type).*name\s*=\s*"?(.+\.exe)/ REJECT
/name=[^>]*\.(bat|com)/ REJECT
/^Content-Type:.*charset=koi8/ REJECT
/^From:.*name=x/ REJECT
"#;
    let entries =
        ["header:/^Content-Type:.*charset=koi8/ REJECT", "header:/^From:.*name=x/ REJECT"];
    let problems = [(1, "file names"), (2, "file names"), (3, "own header only")];
    read("header_checks", table).assert(&entries, &problems);
    read("list", "link:/x\\.test\\/login/\n").assert(&[], &[(1, "its host")]);
    for action in ["IGNORE", "STRIP", "REPLACE A: $1", "PREPEND A: b", "PASS", "FILTER smtp:[::1]"]
    {
        let read = read("header_checks", format!("/^A: (.)/ {action}"));
        read.assert(&["header:/^A: (.)/ DUNNO"], &[(1, "DUNNO")]);
    }
}

/// A table of random rules, some of them in blocks. Each has a reply of its own.
fn any_table(tests: &[&str], rng: &mut Rng) -> String {
    let (mut table, mut depth) = (String::new(), 0);
    for number in 0..12 {
        let not = if rng.usize(..if depth == 0 { 12 } else { 3 }) == 0 { "!" } else { "" };
        let test = rng.choice(tests).unwrap();
        table += &match rng.usize(..5) {
            0 => {
                depth += 1;
                format!("if {not}{test}\n")
            }
            1 if depth > 0 => {
                depth -= 1;
                "endif\n".into()
            }
            _ => format!("{not}{test} REJECT {number}\n"),
        };
    }
    table + &"endif\n".repeat(depth)
}

#[test]
#[ignore = "needs Postfix with pcre"]
fn the_rule_that_decides_a_header_line_is_the_one_that_postfix_picks() {
    let both = r"/^Subject:/ /^(From|To):.*\.test/ /WIN/i /win/ /[^[:print:]]{4}/ /ü+n/ /[äü]{2}x/
        /\<win\>/ /:.{4}$/ /w\w{,2}\s/ /\bnow$/ /[a\]x/ /^To:\s\S+$/m";
    let pcre = r"/[\x80-\xff]{3}/ /[\200-\377]\x{78}/ /^(?!From).*win/ /(?<!\s)now/ /[a-z]++n/ /n?+o/
        /\w{1,3}+n/ /w\hi/ /\Q.t\E/ /to/A /(?-i:W)in/ /^((?!win).)*$/ /\d\Z/ /(?=.*now)(?=.*win)^S/";
    let values = "WIN now|win|<win>|twinnow|üün|Ün|äx|a@b.test|w i 7|\\x|now Win".split('|');
    let lines: Vec<_> = values
        .flat_map(|value| ["Subject", "From", "To"].map(|name| format!("{name}: {value}")))
        .collect();
    let (site, mut rng) =
        (Site::new("", &[("main.cf", "compatibility_level=3.6\n")]), Rng::with_seed(3));
    for kind in ["regexp", "pcre"].repeat(40) {
        let mut tests: Vec<_> = both.split_whitespace().collect();
        if kind == "pcre" {
            tests.retain(|test| !test.contains("{,") && !test.contains(r"\]"));
            tests.extend(pcre.split_whitespace());
        }
        let (name, table) = (format!("header_checks.{kind}"), any_table(&tests, &mut rng));
        site.write(&name, &table);
        let mut postmap = Command::new("/usr/sbin/postmap");
        postmap.args(["-c", ".", "-q", "-", &format!("{kind}:{name}")]).current_dir(site.path(""));
        let theirs = run(&mut postmap, &(lines.join("\n") + "\n")).stdout;

        let read = read(&name, &table);
        assert_eq!(read.problems, [], "{table}");
        let entries: Vec<_> = read.texts().into_iter().map(|it| parse_entry(it).unwrap()).collect();
        let patterns = entries.iter().map(|entry| match &entry.target {
            Target::Pattern(pattern) => pattern,
            other => panic!("{other}"),
        });
        let set = PatternSet::new(Field::Header, patterns).unwrap();
        let decided = |line| {
            let entry = entries[*set.matching(line).first()?].to_string();
            Some(format!("{line}\tREJECT {}\n", entry.rsplit(' ').next()?))
        };
        assert_eq!(
            lines.iter().filter_map(decided).collect::<String>(),
            theirs,
            "{kind}:\n{table}"
        );
    }
}

#[test]
fn a_regex_of_fifty_kilobytes_is_read() {
    let names: Vec<_> = (0..5000).map(|number| format!("name{number:05}")).collect();
    let regex = format!("/@({})\\.test$/", names.join("|"));
    read("list", &regex).assert_clean(&[&regex]);
}

#[test]
fn another_spelling_does_not_get_round_a_negation() {
    let folder = Folder::with(&[("table.pcre", "!/^j\\.doe\\+x@gmail\\.com$/ REJECT\n")]);
    let out = folder.run("check --list table.pcre j.doe+x@gmail.com ann@gmail.com").out;
    let verdicts: Vec<_> = out.lines().map(|line| line.split('\t').next().unwrap()).collect();
    assert_eq!(verdicts, ["pass", "block"]);
}
