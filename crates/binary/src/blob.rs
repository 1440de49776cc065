//! The module cache blob. Programs store it, so every version must stay readable. `docs/architecture.md` has the format.

const MAGIC: &[u8; 8] = b"CUVEEMOD";
const VERSION: u32 = 1;
const HEADER: usize = 40;
/// The checksum covers everything after itself.
const CHECKED_FROM: usize = 16;

/// What `vkGetCudaModuleCacheNV` gives: a module's source, and perhaps machine code that was made from it.
#[derive(Debug, PartialEq, Eq)]
pub struct Blob<'a> {
    /// The compute capability and the CUDA version that `machine` was made for and by.
    pub sm: u32,
    pub driver: u32,
    /// PTX, a cubin or a fatbin.
    pub source: &'a [u8],
    /// A cubin, or nothing.
    pub machine: &'a [u8],
}

/// Why data that starts as a cache blob cannot be read as one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBlob {
    #[error("the cache blob is cut short: it has {size} of its {expected} bytes")]
    Truncated { size: usize, expected: u64 },
    #[error("the cache blob has format version {0}, but this Cuvee knows only version {VERSION}")]
    Version(u32),
    #[error("the cache blob is damaged: its checksum does not match")]
    Checksum,
}

impl<'a> Blob<'a> {
    /// `None` if the data is some other kind of module. Bytes after the blob are ignored.
    pub fn read(data: &'a [u8]) -> Result<Option<Self>, BadBlob> {
        if !data.starts_with(MAGIC) {
            return Ok(None);
        }
        let truncated = |expected| BadBlob::Truncated { size: data.len(), expected };
        let header = data.first_chunk::<HEADER>().ok_or(truncated(HEADER as u64))?;
        let word = |offset: usize| u32::from_le_bytes(header.as_chunks().0[offset / 4]);
        let length = |offset: usize| u64::from_le_bytes(header.as_chunks().0[offset / 8]);
        if word(8) != VERSION {
            return Err(BadBlob::Version(word(8)));
        }
        let end = length(24).saturating_add(length(32)).saturating_add(HEADER as u64);
        let whole = data.get(..end as usize).ok_or(truncated(end))?;
        if crc32fast::hash(&whole[CHECKED_FROM..]) != word(12) {
            return Err(BadBlob::Checksum);
        }
        let (source, machine) = whole[HEADER..].split_at(length(24) as usize);
        Ok(Some(Self { sm: word(16), driver: word(20), source, machine }))
    }

    pub fn write(&self) -> Vec<u8> {
        let words = [VERSION, 0, self.sm, self.driver].map(u32::to_le_bytes);
        let lengths = [self.source, self.machine].map(|part| (part.len() as u64).to_le_bytes());
        let mut blob = [MAGIC, words.as_flattened(), lengths.as_flattened(), self.source, self.machine].concat();
        let checksum = crc32fast::hash(&blob[CHECKED_FROM..]);
        blob[12..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        blob
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTENTS: Blob = Blob { sm: 90, driver: 13_000, source: b"ptx", machine: b"sass" };
    /// Written out from the documented format. It must open in every later release.
    const VERSION_1: &[u8] =
        b"CUVEEMOD\x01\0\0\0\x60\xcf\x24\x98Z\0\0\0\xc8\x32\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0ptxsass";

    #[test]
    fn version_1_is_read_and_written_as_documented() {
        assert_eq!(Blob::read(VERSION_1), Ok(Some(CONTENTS)));
        assert_eq!(CONTENTS.write(), VERSION_1);
        assert_eq!(Blob::read(&[VERSION_1, &[0; 9]].concat()), Ok(Some(CONTENTS)));
    }

    #[test]
    fn no_truncation_or_flipped_bit_goes_unnoticed() {
        for index in MAGIC.len()..VERSION_1.len() {
            assert!(matches!(Blob::read(&VERSION_1[..index]), Err(BadBlob::Truncated { .. })));
            for bit in 0..8 {
                let mut damaged = VERSION_1.to_vec();
                damaged[index] ^= 1 << bit;
                assert!(Blob::read(&damaged).is_err(), "byte {index}, bit {bit}");
            }
        }
    }
}
