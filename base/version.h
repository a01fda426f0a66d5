// The release, as `visd --version` and the network see it.
#pragma once

#define VISD_VERSION "0.1.0"
