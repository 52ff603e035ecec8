use std::fs;

use super::{bloomgate, run};

#[test]
fn addresses_are_compared_in_canonical_form_and_printed_as_written() {
    let first = "Bob@Example.COM\nj.doe@gmail.com\nbücher.example\nbob+news@example.com\n";
    let again = " bob@example.com.\nJDoe@googlemail.com\n\nXN--BCHER-KVA.example\n\
                 Bob <\"bob\"@example.com>\n";
    assert_eq!(run(&mut bloomgate("dedup --addresses"), [first, again].concat()).text(), first);
}

#[test]
fn lines_that_mean_something_else_to_a_list_are_not_taken_for_repeats() {
    let list = "example.com\n@example.com\n.example.com\nexample.com OK\nbob@example.com\n\
                bob@example.com OK\nbob@example.com recipient=ann@example.org\n\
                # <bob@example.com>\nbob@example.com, <ann@example.com>\nann@example.com\n\
                /\\d@example.com/\n/\\D@example.com/\n/a\\d/\n/a\\D/\n";
    assert_eq!(run(&mut bloomgate("dedup --addresses"), list).text(), list);
}

#[test]
fn fields_are_compared_jointly() {
    let distinct = "a,x,1\nb,y,2\na,y,3\nab,c,4\na,bc,5\n\"a,\nb\",x,6\n";
    let table = format!("{distinct}\"a\", x ,7\nb,y,8\n");
    assert_eq!(run(&mut bloomgate("dedup --fields 1,2"), &table).text(), distinct);
    assert_eq!(run(&mut bloomgate("count --fields 2"), &table).text(), "4\n");
}

#[test]
fn a_table_counts_the_same_however_it_was_saved() {
    let clean = "sender,helo,note\na@x.org,mx,one\nb@x.org,mx,two\nA@x.org,mx,three\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.to_owned(),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', ", "),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', "\n,,\n\n"),
        clean.to_uppercase(),
        format!("\u{feff}{clean}"),
        format!("Senders, by month\n\n{clean}"),
    ];
    for table in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let counted = run(&mut bloomgate("count --addresses --fields sender,helo"), &table);
        assert_eq!(counted.text(), "2\n", "{}", table.escape_ascii());
    }
}

#[test]
fn each_file_has_its_own_header_and_only_the_first_is_printed() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("one"), "id,sender\n1,a\n2,b\n").unwrap();
    fs::write(dir.path().join("two"), "id,sender\n3,b\n4,c\n").unwrap();
    let merged = run(bloomgate("dedup --fields sender one two").current_dir(&dir), "");
    assert_eq!(merged.text(), "id,sender\n1,a\n2,b\n4,c\n");
}

#[test]
fn rows_that_were_spilled_are_printed_whole() {
    let rows = |note: &str| -> String {
        (0..40_000).map(|n| format!("user{n}@example.com,{note}\n")).collect()
    };
    let table = rows("first") + &rows("second");
    assert!(run(&mut bloomgate("dedup --fields 1 --memory 1MB"), table).text() == rows("first"));
}

#[test]
fn a_table_that_cannot_be_read_is_refused_with_the_cause() {
    for (fields, table, cause) in [
        ("email", "sender,helo\na,b\n", "has every column of \"email\""),
        ("3", "a,b\nc,d\n", "has every column of 3"),
        ("0", "a,b\n", "counted from 1"),
        ("1", "a,b;c\nd,e;f\n", "choose with --delimiter"),
        ("1", "a,b\n\"c,d\ne,f\n", "a quote is never closed"),
    ] {
        run(bloomgate("dedup --fields").arg(fields), table).assert_refused(cause);
    }
    let chosen = run(&mut bloomgate("count --fields 1 --delimiter ;"), "a,b;c\na,e;f\n");
    assert_eq!(chosen.text(), "2\n");
}
