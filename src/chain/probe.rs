//! Reads memory whose extent is not known.

use std::{
    ffi::c_void,
    io::{self, Read},
    os::fd::AsRawFd,
    slice,
};

const SMALLEST_PAGE: usize = 4096;

/// Fills `words` from `source`, and stops at the first page that cannot be read.
///
/// The bytes go through a pipe, because the kernel answers a bad address with an error where a load would crash.
pub fn read_what_is_mapped(source: *const c_void, words: &mut [u64]) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: any bytes make valid words.
    let mut rest = unsafe { slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), size_of_val(words)) };
    let mut address = source as usize;
    while !rest.is_empty() {
        let (part, after) = rest.split_at_mut(rest.len().min(SMALLEST_PAGE - address % SMALLEST_PAGE));
        // SAFETY: the kernel checks the address. An empty pipe takes a page without blocking.
        let written = unsafe { libc::write(writer.as_raw_fd(), address as *const c_void, part.len()) };
        if written < 0 {
            let error = io::Error::last_os_error();
            return if error.raw_os_error() == Some(libc::EFAULT) { Ok(()) } else { Err(error) };
        }
        // A write this short is whole, or does not happen.
        reader.read_exact(part)?;
        address += part.len();
        rest = after;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_stops_at_an_unreadable_page() {
        let mut words = [0; 4];
        // SAFETY: the two pages are mapped here, and only the first is written.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let pages = libc::mmap(std::ptr::null_mut(), 2 * page, libc::PROT_NONE, flags, -1, 0);
            assert_eq!(libc::mprotect(pages, page, libc::PROT_READ | libc::PROT_WRITE), 0);
            let last_words = pages.byte_add(page - 16);
            last_words.cast::<[u64; 2]>().write([5, 6]);
            read_what_is_mapped(last_words, &mut words).unwrap();
            libc::munmap(pages, 2 * page);
        }
        assert_eq!(words, [5, 6, 0, 0]);
    }
}
