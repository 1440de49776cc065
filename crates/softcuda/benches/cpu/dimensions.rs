//! Modules that are large in one way each. Every result depends on loaded values and is stored, so none is dead code.

pub const THREADS: u32 = 64;
/// The size of the buffer that each kernel takes.
pub const WORDS: usize = 1 << 16;

pub struct Dimension {
    pub name: &'static str,
    /// The smaller of the two sizes that are measured.
    pub size: usize,
    pub module: fn(usize) -> Module,
}

pub struct Module {
    pub text: String,
    /// How many kernels to launch, from `kernel0` on.
    pub launched: usize,
    pub blocks: u32,
}

pub const DIMENSIONS: [Dimension; 19] = [
    Dimension { name: "kernels", size: 100, module: kernels },
    Dimension { name: "instructions", size: 2000, module: instructions },
    Dimension { name: "branches", size: 200, module: branches },
    Dimension { name: "barriers", size: 100, module: barriers },
    Dimension { name: "loops", size: 100, module: loops },
    Dimension { name: "nesting", size: 200, module: nesting },
    Dimension { name: "nested_counts", size: 200, module: nested_counts },
    Dimension { name: "nested_polls", size: 200, module: nested_polls },
    Dimension { name: "nested_exits", size: 200, module: nested_exits },
    Dimension { name: "overlaps", size: 200, module: overlaps },
    Dimension { name: "tangle", size: 200, module: tangle },
    Dimension { name: "cases", size: 200, module: cases },
    Dimension { name: "live_values", size: 200, module: live_values },
    Dimension { name: "calls", size: 200, module: calls },
    Dimension { name: "call_depth", size: 200, module: call_depth },
    Dimension { name: "shared_calls", size: 200, module: shared_calls },
    Dimension { name: "variables", size: 500, module: variables },
    Dimension { name: "table_bytes", size: 200_000, module: table_bytes },
    Dimension { name: "grid", size: 10_000, module: grid },
];

fn repeat(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| part(number) + "\n").collect()
}

fn module(text: String) -> Module {
    Module { text: format!(".version 8.0\n.target sm_80\n.address_size 64\n{text}"), launched: 1, blocks: 1 }
}

/// `body` works on `sum`. It may use the thread's number `t`, the address `p` of its word, and `x`, `q` and `test`.
fn kernel(number: usize, body: &str) -> String {
    format!(
        ".entry kernel{number}(.param .u64 words) {{
         .reg .b32 t, sum, x; .reg .b64 p, q; .reg .pred test;
         mov.u32 t, %tid.x; ld.param.u64 p, [words]; mad.wide.u32 p, t, 4, p; ld.global.u32 sum, [p];
         {body} st.global.u32 [p], sum; ret; }}\n"
    )
}

fn mix(number: usize) -> String {
    format!("mad.lo.u32 sum, sum, sum, {number}; xor.b32 sum, sum, t;")
}

fn kernels(count: usize) -> Module {
    Module { launched: count, ..module(repeat(count, |number| kernel(number, &repeat(10, |step| mix(number + step))))) }
}

fn instructions(count: usize) -> Module {
    module(kernel(0, &repeat(count / 2, mix)))
}

fn branches(count: usize) -> Module {
    let branch = |n| {
        let work = format!("ld.global.u32 x, [p+{}]; add.u32 sum, sum, x; {}", 4 * (THREADS as usize + n), mix(n));
        format!("and.b32 x, sum, {}; setp.eq.u32 test, x, 0; @test bra skip{n}; {work} skip{n}:", 1 << (n % 8))
    };
    module(kernel(0, &repeat(count, branch)))
}

fn barriers(count: usize) -> Module {
    let start = format!(
        ".shared .u32 tile[{THREADS}]; .reg .b32 own, next; mov.u32 own, tile; xor.b32 x, t, 1; \
         mad.lo.u32 next, x, 4, own; mad.lo.u32 own, t, 4, own;"
    );
    let exchange =
        |n| format!("st.shared.u32 [own], sum; bar.sync 0; ld.shared.u32 sum, [next]; bar.sync 0; {}", mix(n));
    module(kernel(0, &(start + &repeat(count.div_ceil(2), exchange))))
}

fn loops(count: usize) -> Module {
    let one = |n| {
        format!("and.b32 x, sum, 3; again{n}: {} setp.ne.u32 test, x, 0; sub.u32 x, x, 1; @test bra again{n};", mix(n))
    };
    module(kernel(0, &repeat(count, one)))
}

/// A jump that is never taken, since the word that it tests is zero. Only the running kernel can know that.
fn never_to(label: &str, load: &str) -> String {
    format!("{load}.global.u32 x, [p+{}]; setp.ne.u32 test, x, 0; @test bra {label};", 4 * THREADS)
}

/// Loops within loops. Each starts with `head`, and ends with a test of what `load` reads.
fn nest(depth: usize, head: &str, load: &str) -> Module {
    let open = repeat(depth, |n| format!("again{n}: {} {head}", mix(n)));
    let close = repeat(depth, |n| never_to(&format!("again{}", depth - 1 - n), load));
    module(kernel(0, &format!("{open} {close} done:")))
}

fn nesting(depth: usize) -> Module {
    nest(depth, "", "ld")
}

/// Each loop has a counter, which is live in all the loops inside it.
fn nested_counts(depth: usize) -> Module {
    let open = repeat(depth, |n| format!("mov.u32 %i{n}, 0; again{n}: {}", mix(n)));
    let close = |n| {
        let (offset, n) = (4 * THREADS, depth - 1 - n);
        format!(
            "ld.global.u32 x, [p+{offset}]; add.u32 %i{n}, %i{n}, 1; setp.lt.u32 test, %i{n}, x; @test bra again{n};"
        )
    };
    module(kernel(0, &format!(".reg .b32 %i<{depth}>; {open} {}", repeat(depth, close))))
}

/// Each loop may be waiting for another thread.
fn nested_polls(depth: usize) -> Module {
    nest(depth, "", "ld.volatile")
}

/// From each loop, a jump leaves them all.
fn nested_exits(depth: usize) -> Module {
    nest(depth, &never_to("done", "ld"), "ld")
}

/// Blocks that each may jump to the one that `target` names.
fn jumps(count: usize, target: impl Fn(usize) -> usize) -> Module {
    let block = |n| format!("block{n}: {} {}", mix(n), never_to(&format!("block{}", target(n)), "ld"));
    module(kernel(0, &repeat(count, block)))
}

/// Loops of which each starts inside the one before, and ends after it.
fn overlaps(count: usize) -> Module {
    jumps(count, |n| n.saturating_sub(3))
}

/// Jumps forwards and back at random, which make cycles with many entries.
fn tangle(count: usize) -> Module {
    jumps(count, |n| fastrand::Rng::with_seed(n as u64).usize(..count))
}

fn cases(count: usize) -> Module {
    let labels: Vec<_> = (0..count).map(|n| format!("case{n}")).collect();
    let arms = repeat(count, |n| format!("case{n}: {} bra done;", mix(n)));
    let jump = format!(
        "table: .branchtargets {}; add.u32 x, sum, t; rem.u32 x, x, {count}; brx.idx x, table;",
        labels.join(", ")
    );
    module(kernel(0, &format!("{jump} {arms} done:")))
}

/// The sum starts from the last load, so every other one is still needed then.
fn live_values(count: usize) -> Module {
    let loads = repeat(count, |n| format!("ld.volatile.global.u32 %v{n}, [p+{}];", 4 * (THREADS as usize + n)));
    let uses = repeat(count, |n| format!("mad.lo.u32 sum, sum, sum, %v{};", count - 1 - n));
    module(kernel(0, &format!(".reg .b32 %v<{count}>; {loads} {uses}")))
}

fn call(function: usize) -> String {
    format!(
        "{{ .param .b32 given; .param .b32 got; st.param.b32 [given], sum; \
         call.uni (got), function{function}, (given); ld.param.b32 sum, [got]; }}"
    )
}

/// Functions that each call the one before.
fn chain(length: usize) -> String {
    repeat(length, |n| {
        format!(
            ".func (.param .b32 result) function{n}(.param .b32 value) {{ .reg .b32 sum, t; \
             ld.param.b32 t, [value]; add.u32 sum, t, 1; {} {} st.param.b32 [result], sum; ret; }}",
            n.checked_sub(1).map(call).unwrap_or_default(),
            mix(n)
        )
    })
}

fn calls(count: usize) -> Module {
    module(chain(1) + &kernel(0, &repeat(count, |_| call(0))))
}

fn call_depth(depth: usize) -> Module {
    module(chain(depth) + &kernel(0, &call(depth - 1)))
}

/// As many kernels as functions, all of which reach every function. One is launched.
fn shared_calls(count: usize) -> Module {
    module(chain(count) + &repeat(count, |number| kernel(number, &call(count - 1))))
}

fn variables(count: usize) -> Module {
    let uses = repeat(count, |n| format!("ld.global.u32 x, [variable{n}]; mad.lo.u32 sum, sum, sum, x;"));
    module(repeat(count, |n| format!(".global .u32 variable{n} = {n};")) + &kernel(0, &uses))
}

fn table_bytes(count: usize) -> Module {
    let bytes = repeat(count - 1, |n| format!("{},", n * 7 % 251));
    let lookup = format!("rem.u32 x, sum, {count}; mov.u64 q, table; mad.wide.u32 q, x, 1, q; ld.global.u8 sum, [q];");
    module(format!(".global .b8 table[{count}] = {{{bytes} 0}};\n") + &kernel(0, &lookup))
}

/// Blocks with barriers and shared memory. Memory should not grow at all.
fn grid(blocks: usize) -> Module {
    Module { blocks: blocks as u32, ..barriers(4) }
}
