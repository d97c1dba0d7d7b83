// Runs Ascend C on a CPU: the calls that tileweld emits, under the limits of an Ascend 910B.
//
// This is not Huawei's header. It is written from a description of the interface, and has not been compared with a
// device. A type that a call does not take fails to compile; a broken limit throws emulation::Error from the launch.
// Calls complete in program order, so a missing flag between pipes goes unseen here: the simulator finds those.
//
//     emulation::Device device(48, 192 * 1024);
//     device.Own(x, x_bytes), device.Own(y, y_bytes), device.Own(workspace, workspace_bytes);
//     device.Launch(block_dim, tiling_key, [&] { kernel(x, y, workspace, reinterpret_cast<uint8_t*>(&tiling)); });
#pragma once

#include "emulation/copies.h"
#include "emulation/cube.h"
#include "emulation/device.h"
#include "emulation/elementwise.h"
#include "emulation/numbers.h"
#include "emulation/rows.h"
#include "emulation/tensors.h"
