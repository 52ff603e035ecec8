//! The settings file and its values, HTTP query strings, and the tables that `dedup` reads.

use std::collections::HashSet;
use std::io::{Cursor, Write};

use bloomgate::config::{SettingsLoader, Socket};
use bloomgate::daemon::http::parameters;
use bloomgate::dedup::{self, Comparison, Fields, Job, Source};
use bloomgate::live::FleetUrl;
use hyper::Uri;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub fn check(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    settings_file(input);
    if let Ok(socket) = text.parse::<Socket>() {
        assert_eq!(socket.to_string().parse::<Socket>().unwrap(), socket);
    }
    if let Ok(url) = text.parse::<FleetUrl>() {
        assert!(!url.to_string().parse::<FleetUrl>().is_ok_and(|shown| shown.has_password()));
    }
    query_string(text);
    table(input);
}

/// Loading checks the settings, but opens nothing that they name.
fn settings_file(input: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    match (SettingsLoader { config: Some(file.path().into()), ..SettingsLoader::default() }).load()
    {
        Ok(settings) => {
            assert!(settings.state_dir.is_absolute());
            assert!(settings.tag_header.bytes().all(|byte| byte.is_ascii_graphic()));
        }
        Err(error) => assert!(error.to_string().contains(file.path().to_str().unwrap())),
    }
}

fn query_string(text: &str) {
    let encoded = utf8_percent_encode(text, NON_ALPHANUMERIC);
    let uri: Uri = format!("/?address={encoded}").parse().unwrap();
    let [address] = parameters::read(&uri, ["address"]).unwrap();
    assert_eq!(address.text().unwrap().unwrap_or_default(), text);

    let Ok(uri) = format!("/?{text}").parse::<Uri>() else { return };
    let Ok([address, limit]) = parameters::read(&uri, ["address", "limit"]) else { return };
    if let Ok(Some(strict)) = address.text() {
        assert_eq!(address.form_text().unwrap(), strict);
    }
    assert!(!limit.as_limit().is_ok_and(|rows| rows == 0 || rows > 10_000));
}

/// Memory sets the size of blocks, and where blocks end must make no difference.
fn table(input: &[u8]) {
    let column = ["1", "2", "email"][input.len() % 3].parse().unwrap();
    let fields = Fields { columns: vec![column], delimiter: None };
    let by_column = Comparison { addresses: input.len().is_multiple_of(2), fields: Some(fields) };
    assert_eq!(distinct(input, &by_column, 1 << 15), distinct(input, &by_column, 1 << 20));

    let mut seen = HashSet::new();
    let lines = input.split_inclusive(|&byte| byte == b'\n');
    let lines = lines.map(|line| [line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat());
    let expected = lines.filter(|line| seen.insert(line.clone())).flatten().collect();
    assert_eq!(distinct(input, &Comparison::default(), 1 << 20), Some(expected));
}

fn distinct(input: &[u8], comparison: &Comparison, memory: usize) -> Option<Vec<u8>> {
    let temporary_dir = std::env::temp_dir();
    let job = Job { comparison: comparison.clone(), memory, threads: 1, temporary_dir };
    let (reader, mut output) = (Box::new(Cursor::new(input.to_vec())), Vec::new());
    let sources = vec![Source::Stream { name: "table".into(), reader }];
    dedup::exact(&job, sources, Some(&mut output)).ok().map(|_| output)
}
