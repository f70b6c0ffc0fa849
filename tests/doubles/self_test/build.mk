$(call objects,self_test/*.cpp): CXXFLAGS += -O0
$(OUT)/self-test: $(call objects,self_test/*.cpp settings.cpp)
	$(CXX) -pthread -o $@ $^
