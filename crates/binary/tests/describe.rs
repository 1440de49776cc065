//! What the reader says about real modules. The expected values come from the `.cu` sources.

use cuvee_binary::{Error, Image, ModuleFacts, Obstacle, TexelUses};

fn load(file: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/modules/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn describe(file: &str, sm: u32) -> ModuleFacts {
    Image::read(&load(file)).unwrap().describe(sm).unwrap()
}

const PLAIN: [(&str, u32); 5] = [
    ("plain.sm_90.cubin", 90),
    ("plain.old_abi.cubin", 90),
    ("plain.zstd.fatbin", 90),
    ("plain.zstd.fatbin", 100),
    ("plain.ptx", 90),
];

const IMAGES: [(&str, u32); 8] = [
    ("images.lz4.fatbin", 90),
    ("images.all.fatbin", 75),
    ("images.all.fatbin", 89),
    ("images.all.fatbin", 90),
    ("images.all.fatbin", 120),
    ("images.all.fatbin", 80),
    ("images.lz4.fatbin", 100),
    ("images.ptx", 90),
];

const OBSTACLES: [(&str, u32); 9] = [
    ("obstacles.sm_90.cubin", 90),
    ("obstacles.old_abi.cubin", 90),
    ("obstacles.all.fatbin", 75),
    ("obstacles.all.fatbin", 86),
    ("obstacles.all.fatbin", 90),
    ("obstacles.all.fatbin", 100),
    ("obstacles.all.fatbin", 120),
    ("obstacles.fatbin", 90),
    ("obstacles.ptx", 90),
];

#[test]
fn ordinary_kernels_are_plain() {
    for (files, count) in [(&PLAIN[..], 5), (&IMAGES[..], 15)] {
        for &(file, sm) in files {
            let facts = describe(file, sm);
            assert_eq!(facts.kernels.len(), count, "{file}");
            for kernel in facts.kernels {
                assert_eq!(kernel.obstacle, None, "{} in {file} for sm_{sm}", kernel.name);
            }
        }
    }
}

#[test]
fn kernels_that_would_hang_the_drivers_own_path_are_not_plain() {
    let external = |name: &str| Some(Obstacle::ExternalSymbol(name.into()));
    for (file, sm) in OBSTACLES {
        let facts = describe(file, sm);
        let mut expected = vec![
            ("harmless", None),
            ("print", external("vprintf")),
            ("print_without_arguments", external("vprintf")),
            ("allocate", external("malloc")),
            ("free_in_callee", external("free")),
            ("big_local", Some(Obstacle::LocalMemory { bytes: 16_000 })),
            ("recurse", Some(Obstacle::Stack)),
            ("grow_stack", Some(Obstacle::Stack)),
            ("call_pointer", Some(Obstacle::IndirectCall)),
        ];
        if sm >= 90 {
            expected.extend(
                ["cluster_shape", "cluster_barrier", "cluster_rank"].map(|name| (name, Some(Obstacle::Clusters))),
            );
        }
        if matches!(file, "obstacles.ptx" | "obstacles.fatbin") {
            expected.push(("cluster_memory", Some(Obstacle::Clusters)));
        }
        for (name, obstacle) in expected {
            assert_eq!(facts.kernel(name).unwrap().obstacle, obstacle, "{name} in {file} for sm_{sm}");
        }
    }
}

#[test]
fn machine_code_that_only_reads_a_clusters_special_register_is_not_plain() {
    let fatbins = [90, 100, 120].map(|sm| ("clusters.fatbin", sm));
    for (file, sm) in fatbins.into_iter().chain([("clusters.old_abi.cubin", 90), ("clusters.ptx", 90)]) {
        let kernels = describe(file, sm).kernels;
        assert_eq!(kernels.len(), 21);
        for kernel in kernels {
            let expected = kernel.name.starts_with("cluster_").then_some(Obstacle::Clusters);
            assert_eq!(kernel.obstacle, expected, "{} in {file} for sm_{sm}", kernel.name);
        }
    }
}

#[test]
fn calls_that_stand_for_texture_and_surface_instructions_use_images() {
    let facts = describe("newer.sm_107.cubin", 107);
    let [fill, sample, store] = ["fill", "sample", "store"].map(|name| facts.kernel(name).unwrap());
    assert_eq!([fill, sample, store].map(|kernel| kernel.uses_images), [false, true, true]);
    assert!(sample.texels.samples && sample.texels.reads_alpha && !fill.texels.any());
}

#[test]
fn just_the_kernels_with_texture_or_surface_instructions_use_images() {
    for (file, sm) in IMAGES.into_iter().chain([("images.separate.fatbin", 90)]) {
        for kernel in describe(file, sm).kernels {
            assert_eq!(kernel.uses_images, kernel.name != "count", "{} in {file} for sm_{sm}", kernel.name);
        }
    }
    for (file, sm) in PLAIN.into_iter().chain(OBSTACLES) {
        assert!(describe(file, sm).kernels.iter().all(|kernel| !kernel.uses_images), "{file} for sm_{sm}");
    }
}

#[test]
fn machine_code_shows_what_a_kernel_does_with_texels() {
    for sm in [75, 89, 90, 120] {
        for kernel in describe("images.all.fatbin", sm).kernels {
            let is_among = |names: &[&str]| names.contains(&kernel.name.as_str());
            let expected = TexelUses {
                samples: is_among(&["sample", "sample_in_callee", "gather", "gather_alpha", "gradient", "texel"]),
                reads_alpha: is_among(&["sample", "gather_alpha", "gradient"]),
                fetches_lines: is_among(&["texel"]),
                stores_formatted: is_among(&["store_formatted"]),
            };
            assert_eq!(kernel.texels, expected, "{} for sm_{sm}", kernel.name);
        }
    }
    assert!(describe("images.separate.fatbin", 90).kernel("sample_in_callee").unwrap().texels.samples);
}

#[test]
fn ptx_for_an_older_device_does_not_stand_in_for_machine_code() {
    let data = load("images.all.fatbin");
    let image = Image::read(&data).unwrap();
    let has_ptx = [75, 80, 86, 90, 120].map(|sm| image.matching_ptx(sm).unwrap().is_some());
    assert_eq!(has_ptx, [true, true, false, true, false]);
}

#[test]
fn a_call_into_separately_compiled_code_is_not_plain() {
    assert!(describe("images.separate.fatbin", 90).kernel("sample_in_callee").unwrap().obstacle.is_some());
}

#[test]
fn machine_code_of_an_unknown_architecture_is_not_plain() {
    let mut cubin = load("plain.sm_90.cubin");
    cubin[49] = 200;
    for kernel in Image::read(&cubin).unwrap().describe(200).unwrap().kernels {
        assert!(matches!(kernel.obstacle, Some(Obstacle::Unreadable(_))) && kernel.uses_images);
    }
}

#[test]
fn parameters_and_shared_memory_match_the_source() {
    for (file, sm) in PLAIN {
        let facts = describe(file, sm);
        let kernel = |name| facts.kernel(name).unwrap();
        let layout = |name| kernel(name).params.iter().map(|param| (param.offset, param.size)).collect::<Vec<_>>();
        assert_eq!(layout("saxpy"), [(0, 4), (4, 4), (8, 8), (16, 8)], "{file}");
        assert_eq!(layout("weigh"), [(0, 1), (16, 32), (48, 2), (56, 8)], "{file}");
        assert_eq!(kernel("weigh").params[1].align, 16, "{file}");
        assert_eq!(
            ["saxpy", "dynamic_shared", "reverse"].map(|name| kernel(name).static_shared),
            [0, 0, 400],
            "{file}"
        );
        assert_eq!(["saxpy", "block_scan"].map(|name| kernel(name).max_threads), [None, Some(256)], "{file}");
        assert_eq!(kernel("saxpy").registers.is_some(), sm == 90 && file != "plain.ptx", "{file}");
    }
}

#[test]
fn device_variables_are_writable_but_constants_strings_and_library_tags_are_not() {
    let tied = |file, sm| -> Vec<_> {
        describe(file, sm).kernels.into_iter().filter(|it| it.reaches_variables).map(|it| it.name).collect()
    };
    for &(file, sm) in PLAIN.iter().chain(&OBSTACLES) {
        assert_eq!(tied(file, sm), [""; 0], "{file} for sm_{sm}");
    }
    // Two of these find only machine code for their architecture.
    for (file, sm) in IMAGES {
        match (file, sm) {
            ("images.all.fatbin", 89 | 120) => assert_eq!(tied(file, sm).len(), describe(file, sm).kernels.len()),
            _ => assert_eq!(tied(file, sm), ["count"], "{file} for sm_{sm}"),
        }
    }
}

#[test]
fn a_fatbin_with_nothing_for_the_device_says_what_it_holds() {
    let error = Image::read(&load("plain.zstd.fatbin")).unwrap().describe(86).unwrap_err();
    assert_eq!(error, Error::NoCode { sm: 86, held: "machine code for sm_90, PTX for compute_90".into() });
}
