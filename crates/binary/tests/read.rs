//! Telling modules apart, cleaning PTX, unpacking fatbins, and refusing what is damaged.

use cuvee_binary::{Error, Fatbin, Image};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CUBIN: &[u8] = include_bytes!("modules/plain.sm_90.cubin");
const STORED: &[u8] = include_bytes!("modules/obstacles.fatbin");
const LZ4: &[u8] = include_bytes!("modules/images.lz4.fatbin");
const ZSTD: &[u8] = include_bytes!("modules/plain.zstd.fatbin");
const MANY: &[u8] = include_bytes!("modules/images.all.fatbin");
const CONCAT: &[u8] = include_bytes!("modules/newer.concat.fatbin");
const CONCAT_LZ4: &[u8] = include_bytes!("modules/newer.concat_lz4.fatbin");

#[test]
fn ptx_is_the_same_however_an_editor_saved_it() {
    let typed = "// café\n.version 8.0\n\n.target\u{a0}sm_75\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let saved: [Vec<u8>; 14] = [
        typed.into(),
        format!("{typed}\0").into(),
        format!("{typed}\0\0\0junk").into(),
        format!("\u{feff}{typed}").into(),
        typed.replace('\n', "\r\n").into(),
        typed.replace('\n', "\r").into(),
        typed.chars().map(|c| if c == '\u{a0}' { b' ' } else { c as u8 }).collect(),
        utf16(&format!("\u{feff}{typed}\0"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{typed}"), u16::to_be_bytes),
        utf16(typed, u16::to_le_bytes),
        utf16(typed, u16::to_be_bytes),
        [utf16(typed, u16::to_le_bytes), vec![0]].concat(),
        [utf16(&format!("\u{feff}{typed}\0"), u16::to_be_bytes), b"\xd8junk".into()].concat(),
        // Half of a surrogate pair stands where the accent was.
        typed.encode_utf16().map(|unit| if unit == 0xe9 { 0xd800 } else { unit }).flat_map(u16::to_le_bytes).collect(),
    ];
    for bytes in saved {
        assert_eq!(Image::read(&bytes).unwrap().bytes(), b"// caf?\n.version 8.0\n\n.target sm_75\n", "{bytes:?}");
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let message = |data: &[u8]| Image::read(data).unwrap_err().to_string();
    assert!(message(b"").contains("empty"));
    assert!(message(&[3, 2, 0x23, 7, 0, 0, 1, 0]).contains("SPIR-V"));
    assert!(message(b"\x89PNG\r\n\x1a\n").contains("binary data"));
    assert!(message(&std::fs::read(std::env::current_exe().unwrap()).unwrap()).contains("another processor"));
}

#[test]
fn a_fatbin_gives_its_ptx_whatever_the_compression() {
    for (data, kernel) in [(STORED, ".entry harmless("), (LZ4, ".entry gather("), (ZSTD, ".entry saxpy(")] {
        let image = Image::read(data).unwrap();
        let ptx = image.ptx(90).unwrap().unwrap();
        assert!(ptx.contains(kernel) && ptx.trim_end().ends_with('}'));
    }
}

#[test]
fn a_fatbin_gives_the_newest_ptx_that_the_device_can_run() {
    let image = Image::read(MANY).unwrap();
    let target = |ptx: Option<std::borrow::Cow<str>>| {
        Some(ptx?.lines().find_map(|line| line.strip_prefix(".target "))?.to_owned())
    };
    for (sm, expected) in
        [(70, None), (75, Some("sm_75")), (89, Some("sm_75")), (90, Some("sm_90a")), (100, Some("sm_75"))]
    {
        assert_eq!(target(image.ptx(sm).unwrap()).as_deref(), expected, "sm_{sm}");
    }
    assert_eq!(target(image.nearest_ptx(70).unwrap()).as_deref(), Some("sm_75"));
}

#[test]
fn concatenated_entries_read_as_separate_ones_do() {
    let separate = Image::read(include_bytes!("modules/newer.separate.fatbin")).unwrap();
    for data in [CONCAT, CONCAT_LZ4] {
        let image = Image::read(data).unwrap();
        let mut held: Vec<_> = image.contents().split(", ").map(String::from).collect();
        held.sort();
        assert_eq!(
            held,
            ["PTX for compute_75", "PTX for compute_90a", "machine code for sm_75", "machine code for sm_90a"]
        );
        for sm in [75, 80, 90] {
            assert_eq!(image.describe(sm).unwrap(), separate.describe(sm).unwrap(), "sm_{sm}");
            assert_eq!(image.ptx(sm).unwrap().unwrap(), separate.ptx(sm).unwrap().unwrap(), "sm_{sm}");
        }
    }
}

#[test]
fn no_byte_in_a_table_of_concatenated_entries_leads_outside_the_data() {
    let first_header = u16::from_le_bytes([CONCAT_LZ4[20], CONCAT_LZ4[21]]);
    let mut refusals = 0;
    for (place, byte) in (16..16 + usize::from(first_header)).flat_map(|place| [(place, 0), (place, 0xff)]) {
        let mut data = CONCAT_LZ4.to_vec();
        data[place] = byte;
        let read = Image::read(&data).and_then(|image| [75, 90].into_iter().try_for_each(|sm| image.ptx(sm).map(drop)));
        refusals += usize::from(read.is_err_and(|error| error.to_string().contains("lies outside the data")));
    }
    assert!(refusals > 0);
}

#[test]
fn a_fatbins_size_is_in_its_header_and_padding_is_dropped() {
    assert_eq!(Fatbin::declared_size(LZ4.first_chunk().unwrap()), LZ4.len() as u64);
    assert_eq!(Image::read(&[LZ4, &[0; 100]].concat()).unwrap().bytes(), LZ4);
}

#[test]
fn every_truncation_is_refused() {
    for data in [CUBIN, STORED, LZ4, ZSTD, CONCAT, CONCAT_LZ4] {
        for size in 4..data.len() {
            assert!(matches!(Image::read(&data[..size]), Err(Error::Truncated { .. })), "{size} of {}", data.len());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_module_is_refused_or_stays_inside_its_bytes(
        original in prop::sample::select(&[CUBIN, STORED, LZ4, ZSTD, CONCAT, CONCAT_LZ4][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
    ) {
        let mut data = original.to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut data) = byte;
        }
        if let Ok(image) = Image::read(&data) {
            prop_assert!(image.bytes().len() <= data.len());
            let _ = (image.describe(90), image.ptx(90));
        }
    }
}
