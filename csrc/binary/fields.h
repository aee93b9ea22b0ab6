// What is stored of each struct in a binary and in its key. Bundles hold these lists, so a list can
// only grow, at its end, and the default of a new field must mean what older bundles did.
#pragma once

#include "codegen/config/config.h"
#include "codegen/machine/target.h"
#include "csrc/binary/archive.h"
#include "csrc/binary/binary.h"

namespace tile {

// Only the disk cache holds these two, under a key of this build, so they may change in any way.
template <>
inline constexpr auto kFields<Config> =
    fields(&Config::block_sizes, &Config::reduction_loops, &Config::loop_order,
           &Config::l2_grouping, &Config::num_warps, &Config::num_stages, &Config::persistent,
           &Config::lag, &Config::ping_pong, &Config::multicast, &Config::loop_splits,
           &Config::indexing, &Config::waves_per_eu, &Config::matrix_instr_nonkdim);
template <>
inline constexpr auto kFields<Target> = fields(
    &Target::name, &Target::is_gpu, &Target::num_sms, &Target::cpu_threads, &Target::vector_bytes,
    &Target::registers, &Target::cache_bytes, &Target::warp_size, &Target::max_threads,
    &Target::shared_bytes, &Target::has_tma, &Target::has_wgmma, &Target::max_cluster,
    &Target::dialect, &Target::matrix_unit, &Target::matrix_inputs, &Target::has_async_copy,
    &Target::has_pair_max, &Target::has_branching_division, &Target::has_dependent_launch,
    &Target::sinks_arithmetic, &Target::chiplets, &Target::language);

template <>
inline constexpr auto kFields<Scalar> = fields(&Scalar::bits);
template <>
inline constexpr auto kFields<Location> = fields(&Location::file, &Location::line);
template <>
inline constexpr auto kFields<ScalarProgram::Step> =
    fields(&ScalarProgram::Step::kind, &ScalarProgram::Step::from, &ScalarProgram::Step::to,
           &ScalarProgram::Step::operands, &ScalarProgram::Step::immediate);
template <>
inline constexpr auto kFields<ScalarProgram> = fields(&ScalarProgram::steps);
template <>
inline constexpr auto kFields<TensorMapSpec> =
    fields(&TensorMapSpec::pointer, &TensorMapSpec::dtype, &TensorMapSpec::sizes,
           &TensorMapSpec::strides, &TensorMapSpec::box, &TensorMapSpec::swizzle_bytes);
template <>
inline constexpr auto kFields<ArgumentTable::Column> =
    fields(&ArgumentTable::Column::param, &ArgumentTable::Column::offset,
           &ArgumentTable::Column::is_shared);
template <>
inline constexpr auto kFields<ArgumentTable> =
    fields(&ArgumentTable::rows, &ArgumentTable::bytes, &ArgumentTable::columns);
template <>
inline constexpr auto kFields<GpuKernel> =
    fields(&GpuKernel::name, &GpuKernel::source, &GpuKernel::params, &GpuKernel::host,
           &GpuKernel::tensor_maps, &GpuKernel::blocks, &GpuKernel::persistent, &GpuKernel::cluster,
           &GpuKernel::threads, &GpuKernel::shared_bytes, &GpuKernel::registers,
           &GpuKernel::follows_addresses, &GpuKernel::arch, &GpuKernel::most_early_blocks,
           &GpuKernel::table);
template <>
inline constexpr auto kFields<DeviceCode> =
    fields(&DeviceCode::image, &DeviceCode::log, &DeviceCode::registers, &DeviceCode::spill_bytes);
template <>
inline constexpr auto kFields<DeviceKernel> = fields(&DeviceKernel::kernel, &DeviceKernel::code);
template <>
inline constexpr auto kFields<CpuKernel::Assertion> = fields(
    &CpuKernel::Assertion::message, &CpuKernel::Assertion::file, &CpuKernel::Assertion::line);
template <>
inline constexpr auto kFields<CpuKernel> =
    fields(&CpuKernel::object, &CpuKernel::params, &CpuKernel::scratch_bytes, &CpuKernel::work,
           &CpuKernel::assertions, &CpuKernel::flushes_denormals);

}  // namespace tile
