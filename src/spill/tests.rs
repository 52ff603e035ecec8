use std::io::{self, Read};

use super::buckets::SLAB_BYTES;
use super::*;

fn drained(spill: &Spill, bucket: u8) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    let each = |mut chunk: &[u8]| {
        while let Some((len, rest)) = chunk.split_first_chunk() {
            let (record, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
            records.push(record.to_vec());
            chunk = rest;
        }
        assert!(chunk.is_empty());
        io::Result::Ok(())
    };
    spill.drain(bucket, each).unwrap();
    records
}

#[test]
fn records_come_back_whole_and_in_order_under_any_budget() {
    let dir = tempfile::tempdir().unwrap();
    for budget in [0, 2 * SLAB_BYTES, usize::MAX] {
        let spill = Spill::new(dir.path(), budget);
        let mut random = fastrand::Rng::with_seed(1);
        let mut expected = vec![Vec::new(); BUCKETS];
        for _ in 0..2 {
            let mut writer = spill.writer();
            for n in 0..10_000 {
                let bucket = if n % 2 == 0 { 7 } else { random.u8(..) };
                let len = if n == 5000 { 3 << 20 } else { random.u32(..600) };
                let record = vec![n as u8; len as usize];
                let write = |out: &mut Vec<u8>| {
                    out.extend(len.to_le_bytes());
                    out.extend(&record);
                };
                writer.push(bucket, write).unwrap();
                expected[usize::from(bucket)].push(record);
            }
            writer.finish().unwrap();
        }
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
        for (bucket, records) in (0..=u8::MAX).zip(expected) {
            let bytes: usize = records.iter().map(|record| 4 + record.len()).sum();
            assert_eq!(spill.bucket_bytes(bucket), bytes as u64);
            assert!(drained(&spill, bucket) == records);
            assert!(drained(&spill, bucket).is_empty());
        }
    }
}

#[test]
fn a_bucket_can_be_scanned_and_then_read_as_a_stream() {
    let dir = tempfile::tempdir().unwrap();
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    for budget in [0, SLAB_BYTES, usize::MAX] {
        let spill = Spill::new(dir.path(), budget);
        let mut writer = spill.writer();
        bytes.chunks(70_000).for_each(|records| writer.push(3, |out| out.extend(records)).unwrap());
        writer.finish().unwrap();
        let (mut scanned, mut read) = (Vec::new(), Vec::new());
        spill.scan(3, |mut chunk| chunk.read_to_end(&mut scanned).map(drop)).unwrap();
        spill.reader(3).read_to_end(&mut read).unwrap();
        assert!(scanned == bytes && read == bytes);
    }
}

#[test]
fn the_folder_is_needed_only_past_the_budget_and_errors_name_it() {
    let dir = tempfile::tempdir().unwrap();
    let write = |budget| {
        let spill = Spill::new(&dir.path().join("missing"), budget);
        let mut writer = spill.writer();
        writer.push(0, |out| out.extend(b"record"))?;
        writer.finish()
    };
    write(SLAB_BYTES).unwrap();
    assert!(write(0).unwrap_err().to_string().contains("missing"));
}
