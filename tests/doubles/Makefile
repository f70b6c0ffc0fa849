# Run by tests/with-doubles, which sets OUT. A folder adds its libraries through its build.mk.
ifndef OUT
$(error run tests/with-doubles, or set OUT to a folder outside the source tree)
endif

CXX := g++
CXXFLAGS := -std=c++17 -O1 -fPIC -pthread -Wall -Wextra -I$(CURDIR)
LINK = mkdir -p $(@D) && $(CXX) -shared -pthread -o $@.new $(filter %.o %.so %.so.1 %.so.7,$^) \
	-Wl,-z,defs,-z,nodelete,-soname,$(@F),-rpath,'$$ORIGIN' $(LDFLAGS) && mv $@.new $@

objects = $(patsubst %.cpp,$(OUT)/obj/%.o,$(wildcard $1))
# A folder as one unit, which reads the headers once and so builds three times as fast.
whole = $(patsubst %,$(OUT)/obj/%.whole.o,$1)
MACHINE := $(call objects,machine.cpp settings.cpp)
MODEL := $(call whole,model)
DRIVER_nvidia := $(OUT)/nvidia/libcuda.so.1
DRIVER_amd := $(OUT)/amd/libamdhip64.so.7
DRIVER_musa := $(OUT)/musa/libmusa.so.1

.PHONY: nvidia amd musa
.DELETE_ON_ERROR:
.SECONDEXPANSION:

$(OUT)/obj/%.o: %.cpp
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -MMD -MP -c -o $@ $<

$(OUT)/obj/%.whole.o: $$(wildcard $$*/*.cpp)
	mkdir -p $(@D)
	printf '#include "%s"\n' $(sort $(wildcard $*/*.cpp)) | \
	    $(CXX) $(CXXFLAGS) -MMD -MP -MT $@ -c -o $@ -x c++ -

# Each library keeps a model and a machine of its own.
$(MACHINE) $(MODEL) $(call objects,fronts/*.cpp): CXXFLAGS += -fvisibility=hidden

$(OUT)/doubles-device: $(call objects,device/*.cpp)
	$(CXX) -pthread -o $@.new $^ && mv $@.new $@

# $(call driver,VENDOR): its library, and variants that lack the symbols which HIDDEN lists.
define driver
$1: $(DRIVER_$1) $(OUT)/doubles-device
$(DRIVER_$1): $(OUT)/obj/fronts/$1.o $(MODEL) $(MACHINE)
	$$(LINK)
	ln -sf $$(@F) $$(basename $$@)
$(OUT)/$1-without-%/$(notdir $(DRIVER_$1)): $(OUT)/obj/fronts/$1.o $(MODEL) $(MACHINE)
	mkdir -p $$(@D)
	echo '{ local: $$(addsuffix ;,$$(HIDDEN)) };' >$$(@D)/hidden
	$$(LINK)
	ln -sf $$(@F) $$(basename $$@)
$(OUT)/$1-without-%: LDFLAGS += -Wl,--version-script,$$(@D)/hidden
endef
$(foreach vendor,nvidia amd musa,$(eval $(call driver,$(vendor))))

include $(wildcard */build.mk)
-include $(wildcard $(OUT)/obj/*.d $(OUT)/obj/*/*.d $(OUT)/obj/*/*/*.d)
