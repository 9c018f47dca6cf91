//! Keeps the process's resident memory near the budget, whatever the allocator makes of it.
//!
//! The budget counts what is in use, and an allocator holds more in two ways. glibc gives memory
//! back only from the top of its heap, so when small messages make way for large ones, a few
//! survivors pin the rest. That is trimmed. And every allocator rounds sizes up and keeps pages that
//! are partly free. Beyond a margin, that is charged to the budget. Trimmed pages keep their
//! addresses, so what a limited address space lacks for the rest of the budget is charged too.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, getrlimit};

use crate::engine::{Charge, Engine};

/// The margin is a sixteenth of the budget, and at least this, which covers the store's buffers.
const MIN_MARGIN: usize = 4 << 20;
/// Blocks above this size are worth a mapping of their own, which goes back when they are freed.
#[cfg(target_env = "gnu")]
const LARGE_BLOCK: usize = 4 << 20;

static OWNS_PROCESS: AtomicBool = AtomicBool::new(false);

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "only these calls keep the peak RSS near the budget")]
// SAFETY: the signatures are those of <malloc.h>. Both take glibc's locks, and accept any number.
unsafe extern "C" {
    safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
    safe fn mallopt(parameter: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
}

/// Declares that all of the process's memory is the broker's. The command calls this before it
/// starts any thread. A program that embeds the broker keeps its allocator to itself.
pub fn own_process() {
    OWNS_PROCESS.store(true, Ordering::Relaxed);
    // A heap for each thread would reserve 64 MiB of address space, and what one thread has freed
    // would be of no use to another.
    #[cfg(target_env = "gnu")]
    {
        const M_ARENA_MAX: std::ffi::c_int = -8;
        mallopt(M_ARENA_MAX, 1);
    }
}

/// Compares the process's resident memory with what the budget counts.
pub struct Heap {
    /// This is `None` if the process is not ours, or there is no `/proc` to read.
    statm: Option<File>,
    budget: usize,
    address_space: usize,
    /// The resident bytes that the budget does not cover.
    idle: usize,
    /// What the last trim left. A process that is still too large must grow before the next.
    #[cfg(target_env = "gnu")]
    trimmed_to: usize,
    /// What was in use after the last turn.
    #[cfg(target_env = "gnu")]
    used: usize,
    /// What the allocator holds beyond the margin, as it is charged to traffic and to sessions.
    overhead: Charge,
    lasting_overhead: Charge,
    checked_at: u64,
}

struct Size {
    mapped: usize,
    /// The resident bytes that belong to no file.
    resident: usize,
}

impl Heap {
    pub fn new(engine: &Engine) -> Self {
        let open = || File::open("/proc/self/statm").ok();
        let address_space = getrlimit(Resource::As).current;
        let mut heap = Self {
            statm: OWNS_PROCESS.load(Ordering::Relaxed).then(open).flatten(),
            budget: engine.limits().memory_budget,
            address_space: address_space.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX),
            idle: 0,
            #[cfg(target_env = "gnu")]
            trimmed_to: 0,
            #[cfg(target_env = "gnu")]
            used: engine.memory_used(),
            overhead: engine.new_charge(),
            lasting_overhead: engine.new_overhead_charge(),
            checked_at: 0,
        };
        heap.idle = heap.size().map_or(0, |it| it.resident).saturating_sub(engine.memory_used());
        heap
    }

    /// Call this after each turn. It looks once a millisecond, and only while much is in use.
    #[inline]
    pub fn check(&mut self, engine: &Engine) {
        let used = engine.memory_used() - self.overhead.bytes() - self.lasting_overhead.bytes();
        let now = engine.now().steady;
        #[cfg(target_env = "gnu")]
        if used > std::mem::replace(&mut self.used, used) + LARGE_BLOCK && self.statm.is_some() {
            keep_large_blocks_mapped();
        }
        if used <= self.budget / 8 {
            self.overhead.set(0);
            self.lasting_overhead.set(0);
        } else if std::mem::replace(&mut self.checked_at, now) != now
            && let Some(Size { mapped, resident }) = self.size()
        {
            #[cfg(target_env = "gnu")]
            let resident = self.trim(resident);
            let excess = resident.saturating_sub(self.idle + used + self.margin());
            let needed =
                mapped.saturating_add(2 * self.margin() + self.budget.saturating_sub(used));
            let lack = needed.saturating_sub(self.address_space);
            // Traffic gives way first. It keeps three quarters of its room, or an eighth where the
            // alternative is an allocation that fails.
            let lasting = engine.lasting_memory();
            let traffic = used.saturating_sub(lasting);
            self.overhead.set(excess.min(traffic / 3).max(lack.min(traffic.saturating_mul(7))));
            // Sessions give way only as more state is added, so this must not crowd out the traffic.
            let room = (self.budget - self.budget / 8).saturating_sub(lasting).min(self.budget / 4);
            self.lasting_overhead.set(excess.saturating_sub(self.overhead.bytes()).min(room));
        }
    }

    fn margin(&self) -> usize {
        MIN_MARGIN.max(self.budget / 16)
    }

    /// Gives free pages back if the process is too large, and returns what is resident then.
    #[cfg(target_env = "gnu")]
    fn trim(&mut self, resident: usize) -> usize {
        self.trimmed_to = self.trimmed_to.min(resident);
        if resident <= self.trimmed_to.max(self.idle + self.budget) + self.margin() / 2 {
            return resident;
        }
        malloc_trim(0);
        self.trimmed_to = self.size().map_or(resident, |it| it.resident);
        self.trimmed_to
    }

    fn size(&self) -> Option<Size> {
        let mut text = [0; 128];
        let len = self.statm.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut pages = str::from_utf8(&text[..len]).ok()?.split(' ');
        let mut next = || Some(pages.next()?.parse::<usize>().ok()? * rustix::param::page_size());
        Some(Size { mapped: next()?, resident: next()?.saturating_sub(next()?) })
    }
}

/// Once glibc has freed a mapped block, it takes blocks of that size from its heap, where a few of
/// the largest messages leave holes as large as the budget. This stops it where it would be after
/// a block of [`LARGE_BLOCK`]. It is not done at the start, because small traffic needs less.
#[cfg(target_env = "gnu")]
#[cold]
fn keep_large_blocks_mapped() {
    const M_TRIM_THRESHOLD: std::ffi::c_int = -1;
    const M_MMAP_THRESHOLD: std::ffi::c_int = -3;
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK as _);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK as std::ffi::c_int);
}
